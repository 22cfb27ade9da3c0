---
- name: Burst Slurm into Huawei Cloud
  ansible.builtin.import_playbook: mlfleet.ops.scaler

- name: Monitor GPUs and scale on them
  ansible.builtin.import_playbook: mlfleet.ops.gpu_monitoring

- name: Declare Azure ML online endpoints
  ansible.builtin.import_playbook: mlfleet.ops.aml_endpoint
