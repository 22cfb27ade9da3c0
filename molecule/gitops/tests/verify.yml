---
- name: Verify the pulls
  hosts: gitops_hosts
  become: true
  gather_facts: false
  tasks:
    - name: Check each link
      ansible.builtin.import_role:
        name: mlfleet.ops.gitops
        tasks_from: verify
