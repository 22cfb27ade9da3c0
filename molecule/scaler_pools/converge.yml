---
- name: Converge
  ansible.builtin.import_playbook: mlfleet.ops.site
