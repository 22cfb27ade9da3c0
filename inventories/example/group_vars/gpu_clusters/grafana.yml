---
gpu_monitoring_grafana:
  url: https://grafana.example.com
  token: "{{ vault_grafana_token }}"
  folder: GPU
