---
- name: Validate the variables
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Install or remove the timer that runs ansible-pull
  mlfleet.ops.gitops_service:
