---
- name: Send test requests to an Azure ML online endpoint
  hosts: aml_workspaces
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Run the load check
      ansible.builtin.import_role:
        name: mlfleet.ops.aml_endpoint
        tasks_from: load_check
