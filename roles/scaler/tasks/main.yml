---
- name: Validate
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Make the scaling groups
  when: scaler_cloud | length > 0 and scaler_state == 'present'
  mlfleet.ops.scaler_cloud:
    state: prepared
    cloud: "{{ scaler_cloud }}"
    config: "{{ __scaler_config }}"
  register: __scaler_groups

- name: Run the scaler
  when: scaler_state == 'present'
  mlfleet.ops.scaler_service:
    config: >-
      {{ __scaler_config | mlfleet.ops.scaler_config_with(__scaler_groups.settings | default({}))
         | mlfleet.ops.scaler_config_text }}
    groups_exist: "{{ __scaler_groups.groups_exist | default(true) }}"
    directory: "{{ scaler_dir }}"
    wheel_dir: "{{ scaler_wheel_dir }}"
    retry_failed: "{{ scaler_retry_failed }}"
    observe: "{{ scaler_observe }}"
    take_over: "{{ scaler_take_over }}"

- name: See which groups the scaler serves, while it is still there
  when: scaler_cloud | length > 0 and scaler_state == 'absent'
  mlfleet.ops.scaler_cloud:
    state: absent
    cloud: "{{ scaler_cloud }}"
    config: "{{ __scaler_config }}"
  check_mode: true
  diff: false
  changed_when: false
  register: __scaler_served

- name: Remove the scaler
  when: scaler_state == 'absent'
  mlfleet.ops.scaler_service:
    state: absent

- name: Raise the groups' minimums, and delete groups that are no longer wanted
  when: scaler_cloud | length > 0 and (scaler_state == 'absent' or __scaler_groups.unfinished)
  mlfleet.ops.scaler_cloud:
    state: "{{ scaler_state }}"
    cluster: "{{ (__scaler_served if scaler_state == 'absent' else __scaler_groups).cluster }}"
    cloud: "{{ scaler_cloud }}"
    config: "{{ __scaler_config }}"

- name: Publish the dashboard
  when: scaler_grafana | length > 0
  delegate_to: localhost
  become: false
  mlfleet.ops.scaler_dashboard:
    state: "{{ scaler_state }}"
    cluster: "{{ inventory_hostname }}"
    grafana: "{{ scaler_grafana }}"
