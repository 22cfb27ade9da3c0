---
- name: Send test requests to the Azure ML endpoint
  mlfleet.ops.aml_load_check:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    endpoint: "{{ aml_endpoint_load_check.endpoint }}"
    deployment: "{{ aml_endpoint_load_check.deployment | default(omit) }}"
    check: >-
      {{ aml_endpoint_load_check | dict2items | rejectattr('key', 'in', ['endpoint', 'deployment']) | items2dict }}
  register: __aml_endpoint_load

- name: Show the result of the load check
  when: __aml_endpoint_load is not skipped
  ansible.builtin.debug:
    msg: "{{ __aml_endpoint_load.summary }}"
