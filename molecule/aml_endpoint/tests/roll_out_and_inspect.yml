---
- name: Roll out
  ansible.builtin.import_playbook: mlfleet.ops.aml_endpoint

- name: Check the load
  ansible.builtin.import_playbook: mlfleet.ops.aml_load_check

- name: Inspect
  hosts: aml_workspaces
  gather_facts: false
  module_defaults:
    group/mlfleet.ops.aml:
      workspace: "{{ aml_endpoint_workspace }}"
      credentials: "{{ aml_endpoint_credentials }}"
  tasks:
    - name: Read the endpoint
      mlfleet.ops.aml_endpoint_info:
        name: "{{ aml_endpoint_load_check.endpoint }}"
      register: endpoint

    - name: Read its deployments
      mlfleet.ops.aml_deployment_info:
        endpoint: "{{ aml_endpoint_load_check.endpoint }}"
        log_lines: 5
      register: deployments

    - name: Save both for the test
      ansible.builtin.copy:
        content: "{{ endpoint | combine(deployments) | to_json }}"
        dest: "{{ result_file }}"
        mode: "0600"
