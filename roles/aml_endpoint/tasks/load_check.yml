---
- name: Send the load
  mlfleet.ops.aml_load_check:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    endpoint: "{{ aml_endpoint_load_check.endpoint }}"
    deployment: "{{ aml_endpoint_load_check.deployment | default(omit) }}"
    check: >-
      {{ aml_endpoint_load_check | dict2items | rejectattr('key', 'in', ['endpoint', 'deployment']) | items2dict }}
  register: __aml_endpoint_load

- name: Show how it was served
  when: __aml_endpoint_load is not skipped
  ansible.builtin.debug:
    var: __aml_endpoint_load.report
