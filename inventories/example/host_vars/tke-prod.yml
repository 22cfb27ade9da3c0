---
gpu_monitoring_kubeconfig: ~/.kube/tke-prod
gpu_monitoring_sources: [tke, tke_supernode]
gpu_monitoring_autoscalers:
  - workload: Deployment/ranker
    namespace: default
    min_replicas: 1
    max_replicas: 8
    targets: {gpu_utilization: 70%}
