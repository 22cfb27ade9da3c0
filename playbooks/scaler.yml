---
- name: Burst Slurm into Huawei Cloud
  hosts: slurm_master
  become: true
  gather_facts: false
  tags: [scaler]
  roles:
    - mlfleet.ops.scaler
