---
- name: Validate
  ansible.builtin.import_tasks: validate.yml

- name: Follow the chain from the credentials to a scored request
  mlfleet.ops.aml_endpoint_verify:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    endpoints: "{{ aml_endpoint_endpoints }}"
  register: __aml_endpoint_verified
