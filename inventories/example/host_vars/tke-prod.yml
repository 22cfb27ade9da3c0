---
gpu_monitoring_kubeconfig: ~/.kube/tke-prod  # on the controller
gpu_monitoring_sources: [tke, tke_supernode]  # or [dcgm], on any cluster with NVIDIA cards

# Only verify asks it. Without it, that link is not checked.
gpu_monitoring_prometheus:
  url: https://prometheus.example.com

# One HPA for each. Removing an entry deletes its HPA, and leaves the workload as it is.
gpu_monitoring_autoscalers:
  - workload: Deployment/ranker
    namespace: default
    min_replicas: 1
    max_replicas: 8
    targets: {gpu_utilization: 70%}
