---
- name: Declare Azure ML online endpoints
  hosts: aml_workspaces
  gather_facts: false
  tags: [aml_endpoint]
  roles:
    - mlfleet.ops.aml_endpoint
