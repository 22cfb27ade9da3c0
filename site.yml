---
- name: Apply the whole site
  ansible.builtin.import_playbook: mlfleet.ops.site
