---
- name: Check the ansible-pull timer and its last run
  when: gitops_state != 'absent'
  mlfleet.ops.gitops_verify:
  register: __gitops_verified
