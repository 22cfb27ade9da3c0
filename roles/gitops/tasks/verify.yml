---
- name: Follow the chain from the timer to the last run
  when: gitops_state != 'absent'
  mlfleet.ops.gitops_verify:
  register: __gitops_verified
