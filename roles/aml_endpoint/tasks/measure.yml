---
- name: Step up the callers of the Azure ML deployment, and print its load
  mlfleet.ops.aml_measure:
    workspace: "{{ aml_endpoint_workspace }}"
    credentials: "{{ aml_endpoint_credentials }}"
    measurement: "{{ aml_endpoint_measure }}"
