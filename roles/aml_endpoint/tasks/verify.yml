---
- name: Follow the chain from the credentials to a scored request
  mlfleet.ops.aml_endpoint_verify:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    endpoints: "{{ aml_endpoint_endpoints }}"
