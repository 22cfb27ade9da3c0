---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start this scenario's part of the lab, or for the whole site every part
      vars:
        scenario: "{{ lookup('env', 'MOLECULE_SCENARIO_NAME') }}"
      ansible.builtin.command:
        argv: "{{ [ansible_playbook_python, '-m', 'lab', 'up'] + ([] if scenario == 'site' else [scenario]) }}"
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
