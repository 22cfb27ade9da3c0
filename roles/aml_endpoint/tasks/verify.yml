---
- name: Validate the variables
  vars:
    __aml_endpoint_only_validating: false
  ansible.builtin.import_tasks: validate.yml

- name: Check that the Azure ML endpoints match the inventory and answer requests
  mlfleet.ops.aml_endpoint_verify:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    endpoints: "{{ aml_endpoint_endpoints }}"
    site: "{{ aml_endpoint_site }}"
  register: __aml_endpoint_verified
