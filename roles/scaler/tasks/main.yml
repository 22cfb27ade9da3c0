---
- name: Validate
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Run the scaler
  when: scaler_state == 'present'
  mlfleet.ops.scaler_service:
    config: "{{ __scaler_config | mlfleet.ops.scaler_config_text }}"
    directory: "{{ scaler_dir }}"
    wheel_dir: "{{ scaler_wheel_dir }}"
    retry_failed: "{{ scaler_retry_failed }}"
    observe: "{{ scaler_observe }}"
    take_over: "{{ scaler_take_over }}"

- name: Remove the scaler
  when: scaler_state == 'absent'
  mlfleet.ops.scaler_service:
    state: absent

- name: Publish the dashboard
  when: scaler_grafana | length > 0
  delegate_to: localhost
  become: false
  mlfleet.ops.scaler_dashboard:
    state: "{{ scaler_state }}"
    cluster: "{{ inventory_hostname }}"
    grafana: "{{ scaler_grafana }}"
