---
- name: Validate the variables
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Check the host
  ansible.builtin.import_tasks: preflight.yml

- name: Build the binary
  when: __tfs_logging_present and tfs_logging_build | length > 0
  ansible.builtin.import_tasks: build.yml

- name: Skip the rollout if the host is up to date or the build is still running
  when: not __tfs_logging_plan.needed
  ansible.builtin.meta: end_role

- name: Roll out the servers
  ansible.builtin.import_tasks: rollout.yml
