---
- name: Validate the scaler's variables
  mlfleet.ops.validate_role:
    role: scaler
