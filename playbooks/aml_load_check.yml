---
- name: Send a bounded load to an Azure ML online endpoint
  hosts: aml_workspaces
  gather_facts: false
  tasks:
    - name: Run the load check
      ansible.builtin.import_role:
        name: mlfleet.ops.aml_endpoint
        tasks_from: load_check
