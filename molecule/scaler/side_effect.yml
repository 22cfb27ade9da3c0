---
- name: Check mode has left the master untouched
  hosts: slurm_master
  gather_facts: false
  tasks:
    - name: Look for anything of the scaler's
      ansible.builtin.shell: |
        find / -xdev \( -name '*slurm-scaler*' -o -name 'scaler*' -o -name .huaweicloud -o -path /data \)
        scontrol --future --oneliner show nodes | grep scaler-slot
      register: found
      changed_when: false
      failed_when: found.stdout != ''  # noqa: risky-shell-pipe
