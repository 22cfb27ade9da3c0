---
# One set of dashboards serves every cluster. Leave this out to publish none.
gpu_monitoring_grafana:
  url: https://grafana.example.com
  token: "{{ vault_grafana_token }}"  # a service account's, with the Editor role
  folder: GPU
