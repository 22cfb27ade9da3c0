---
galaxy_info:
  author: mlfleet.ops contributors
  description: GPU exporter, autoscalers, alerts and dashboards for TKE and other Kubernetes clusters
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
