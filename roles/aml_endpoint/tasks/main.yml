---
- name: Validate
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Declare the endpoints, their deployments and their traffic
  mlfleet.ops.aml_endpoint:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    endpoints: "{{ aml_endpoint_endpoints }}"
    timeout: "{{ aml_endpoint_timeout }}"
    retry_failed: "{{ aml_endpoint_retry_failed }}"
    state_dir: "{{ aml_endpoint_state_dir }}"
  register: __aml_endpoint_result

- name: Show what changed, and the capacity that it gives
  when: __aml_endpoint_result.changes | length > 0
  ansible.builtin.debug:
    msg:
      changes: "{{ __aml_endpoint_result.changes }}"
      capacity: "{{ __aml_endpoint_result.capacity }}"
