---
- name: Follow the chain from the cloud keys to the nodes
  when: scaler_state != 'absent'
  mlfleet.ops.scaler_verify:
  register: __scaler_verified
