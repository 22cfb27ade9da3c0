---
- name: Keep the failure for the end of the run, so that this host's other roles still run
  ansible.builtin.set_fact:
    __mlfleet_failures: "{{ __mlfleet_failures | default([]) + [ansible_failed_task.name] }}"
