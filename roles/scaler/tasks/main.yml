---
- name: Refuse misspelt variables
  vars:
    __scaler_misspelt: >-
      {{ query('ansible.builtin.varnames', '^scaler_') | mlfleet.ops.misspelt_variables('scaler') }}
  ansible.builtin.assert:
    that: __scaler_misspelt == []
    fail_msg: "{{ __scaler_misspelt | join(' ') }}"
    quiet: true

- name: Refuse a second master
  ansible.builtin.assert:
    that: ansible_play_hosts_all | length == 1 or scaler_state == 'absent'
    fail_msg: >-
      Only one scaler may run, and this play has {{ ansible_play_hosts_all | join(', ') }}.
      Keep only the primary master in it, or give each cluster a play of its own.
    quiet: true

- name: Refuse a config that is given twice or not at all
  when: scaler_state == 'present'
  ansible.builtin.assert:
    that: (scaler_config | length > 0) != (scaler_config_file | length > 0)
    fail_msg: Set either scaler_config or scaler_config_file, and not both.
    quiet: true

- name: Run the scaler
  when: scaler_state == 'present'
  vars:
    __scaler_config: >-
      {{ lookup('ansible.builtin.file', scaler_config_file, rstrip=false) if scaler_config_file else scaler_config }}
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
