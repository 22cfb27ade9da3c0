---
# One host for each workspace. Nothing connects to it: its tasks run on the controller.
aml_workspaces:
  hosts:
    testml:
