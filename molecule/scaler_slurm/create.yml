---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start Slurm and the cloud stand-in
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, up, scaler]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
