---
gpu_monitoring_state: present
gpu_monitoring_context: ""
gpu_monitoring_namespace: gpu-monitoring
gpu_monitoring_autoscalers: []
gpu_monitoring_exporters: {}
gpu_monitoring_scraping: {}
gpu_monitoring_alert_groups: []
gpu_monitoring_grafana: {}
gpu_monitoring_sidecar: {}
gpu_monitoring_prometheus: {}
