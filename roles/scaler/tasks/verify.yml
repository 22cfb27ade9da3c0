---
- name: Verify the scaler
  when: scaler_state != 'absent'
  mlfleet.ops.scaler_verify:
  register: __scaler_verified
