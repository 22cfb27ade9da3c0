---
- name: Check mode has left the master untouched
  hosts: slurm_master
  gather_facts: false
  tasks:
    - name: Look for anything of the scaler's
      ansible.builtin.shell: |
        set -e
        find / -xdev -ignore_readdir_race \( -name '*slurm-scaler*' -o -name 'scaler*' -o -name .huaweicloud -o -path /data \)
        nodes=$(scontrol --future --oneliner show nodes)
        case $nodes in *scaler-slot*) echo "$nodes" ;; esac
      register: found
      changed_when: false
