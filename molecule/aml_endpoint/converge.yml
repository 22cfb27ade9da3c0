---
- name: Converge
  ansible.builtin.import_playbook: mlfleet.ops.aml_endpoint
