---
- name: Burst Slurm into Huawei Cloud
  ansible.builtin.import_playbook: mlfleet.ops.scaler
