---
- name: Record the failure, and report it after the other roles have run
  ansible.builtin.set_fact:
    __mlfleet_failures: "{{ __mlfleet_failures | default([]) + [ansible_failed_task.name] }}"
