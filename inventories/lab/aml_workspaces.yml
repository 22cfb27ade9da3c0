---
aml_workspaces:
  hosts:
    testml:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
