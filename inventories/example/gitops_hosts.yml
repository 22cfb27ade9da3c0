---
# The machines that pull from Git by themselves. Each also stays in its role's group. To begin, list them here:
#
#   hosts:
#     slurm-master.example.com:
#     control.example.com:
#       gitops_also_applies: [gpu_clusters, aml_workspaces]
gitops_hosts:
  hosts: {}
