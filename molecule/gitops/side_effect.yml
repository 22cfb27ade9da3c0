---
- name: Check mode has left the master untouched
  hosts: gitops_hosts
  gather_facts: false
  tasks:
    - name: Look for anything of the role's, or of pip's
      ansible.builtin.command: find / -xdev ( -name '*gitops*' -o -path /root/.cache/pip ) -not -path '/root/.ansible/*'
      register: found
      changed_when: false
      failed_when: found.rc != 0 or found.stdout != ''
