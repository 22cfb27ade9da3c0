---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start Slurm and an empty cloud account
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab.slurm.pools, "{{ playbook_dir }}/inventory"]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
