---
- name: Burst Slurm into Huawei Cloud
  ansible.builtin.import_playbook: mlfleet.ops.scaler

- name: Monitor GPUs and scale on them
  ansible.builtin.import_playbook: mlfleet.ops.gpu_monitoring

- name: Declare Azure ML online endpoints
  ansible.builtin.import_playbook: mlfleet.ops.aml_endpoint

# Last, since a serving host that fails ends the run.
- name: Roll out TF Serving with prediction logs
  ansible.builtin.import_playbook: mlfleet.ops.tfs_logging
