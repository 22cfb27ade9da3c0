---
- name: Run the user's tasks that the killed run did not reach
  when: tfs_logging_after_switch | length > 0
  ansible.builtin.include_tasks: "{{ tfs_logging_after_switch }}"

- name: Make the checks that the recovery came before
  vars:
    __tfs_logging_recover: false
  ansible.builtin.import_tasks: preflight.yml
