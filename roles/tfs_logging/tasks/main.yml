---
- name: Validate
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Read the variables, once for all tasks
  ansible.builtin.set_fact:
    __tfs_logging_site: "{{ __tfs_logging_variables | mlfleet.ops.tfs_site }}"
  no_log: true

- name: Check the host
  ansible.builtin.import_tasks: preflight.yml

- name: Go on from where a killed run stopped
  when: __tfs_logging_host.recovered
  ansible.builtin.include_tasks: recovered.yml

- name: Build
  when: __tfs_logging_present and tfs_logging_build | length > 0
  block:
    - name: Build the server with the logger in it
      delegate_to: "{{ __tfs_logging_build_host }}"
      throttle: 1
      mlfleet.ops.tfs_build:
        site: "{{ __tfs_logging_site }}"
        versions: "{{ __tfs_logging_host.versions }}"
        engine: "{{ __tfs_logging_builder.tfs_logging_engine | default(tfs_logging_engine) }}"
        engine_socket: "{{ __tfs_logging_builder.tfs_logging_engine_socket | default(tfs_logging_engine_socket) }}"
        directory: "{{ __tfs_logging_builder.tfs_logging_dir | default(tfs_logging_dir) }}"
        wait: "{{ 120 if tfs_logging_wait_for_build | bool else 0 }}"
      register: __tfs_logging_built
      until: not (__tfs_logging_building and tfs_logging_wait_for_build | bool)
      retries: 720  # of two minutes each
      delay: 0
  always:
    - name: Write the rates, which need not wait for a binary
      when: __tfs_logging_building or __tfs_logging_built is failed
      mlfleet.ops.tfs_servers:
        site: "{{ __tfs_logging_site }}"
        stage: configure

- name: Leave the rollout to a run that finds the build done, or skip it if the host is as declared
  when: __tfs_logging_building or __tfs_logging_files | map(attribute='sha256') | list == __tfs_logging_host.settled_with
  ansible.builtin.meta: end_role

- name: Bring the binary to the host
  when: __tfs_logging_missing | length > 0 and not ansible_check_mode
  ansible.builtin.include_tasks: bring.yml

- name: Switch, between the user's own tasks
  block:
    - name: Make the new images, and try them beside the old servers
      mlfleet.ops.tfs_servers:
        site: "{{ __tfs_logging_site }}"
        files: "{{ __tfs_logging_files }}"
        stage: prepare
      register: __tfs_logging_prepared

    - name: Run the user's tasks before the switch
      when: tfs_logging_before_switch | length > 0 and __tfs_logging_prepared.due | length > 0
      ansible.builtin.include_tasks: "{{ tfs_logging_before_switch }}"

    - name: Write the rates, and switch the servers
      mlfleet.ops.tfs_servers:
        site: "{{ __tfs_logging_site }}"
        files: "{{ __tfs_logging_files }}"
        stage: switch
  always:
    - name: Run the user's tasks after the switch
      when: tfs_logging_after_switch | length > 0 and __tfs_logging_prepared.due | default([]) | length > 0
      ansible.builtin.include_tasks: "{{ tfs_logging_after_switch }}"
