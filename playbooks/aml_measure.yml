---
- name: Measure the load of an Azure ML online deployment
  hosts: aml_workspaces
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Run the measurement
      ansible.builtin.import_role:
        name: mlfleet.ops.aml_endpoint
        tasks_from: measure
