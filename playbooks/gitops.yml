---
- name: Leave the hosts to Git
  hosts: gitops_hosts
  become: true
  gather_facts: false
  tags: [gitops]
  roles:
    - mlfleet.ops.gitops
