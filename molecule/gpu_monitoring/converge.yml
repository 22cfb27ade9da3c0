---
- name: Converge
  ansible.builtin.import_playbook: mlfleet.ops.gpu_monitoring
