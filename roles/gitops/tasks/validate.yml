---
- name: Validate the variables
  mlfleet.ops.validate_role:
    role: gitops
