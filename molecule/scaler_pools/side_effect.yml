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
      failed_when: found.rc != 0 or found.stdout != ''

- name: Check mode has left the account empty
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look for any write
      ansible.builtin.uri:
        url: "{{ hostvars.master.lab.huawei_console }}"
        use_proxy: false
      register: console
      failed_when: console.json.writes != []
