---
- name: Validate the variables
  mlfleet.ops.validate_role:
    role: gpu_monitoring
