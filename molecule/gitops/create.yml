---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start a Slurm master and a Git server
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab.gitops.site]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
