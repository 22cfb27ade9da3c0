---
# One host for each cluster. Nothing connects to it; its kubeconfig is in host_vars.
gpu_clusters:
  hosts:
    tke-prod:
