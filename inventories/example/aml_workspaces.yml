---
# One host for each workspace. Nothing connects to it: its tasks run on the controller.
aml_workspaces:
  hosts:
    testml:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
