---
gpu_clusters:
  hosts:
    lab-cluster:
