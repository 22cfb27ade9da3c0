---
- name: Validate the variables
  mlfleet.ops.validate_role:
    role: tfs_logging
