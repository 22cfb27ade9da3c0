---
- name: Check mode has written nothing
  hosts: aml_workspaces
  gather_facts: false
  tasks:
    - name: Ask the stand-in for the writes that it was sent
      ansible.builtin.uri:
        url: "{{ aml_endpoint_workspace.custom_cloud.resource_manager }}/lab"
        ca_path: "{{ aml_endpoint_workspace.ca_file }}"
      register: observed
      failed_when: observed.json.writes != []
