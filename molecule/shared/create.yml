---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start this scenario's part of the lab
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, up, "{{ lookup('env', 'MOLECULE_SCENARIO_NAME') }}"]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
