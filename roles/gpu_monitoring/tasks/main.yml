---
- name: Validate the variables
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Apply the GPU exporters, scrape jobs, alerts and HPAs to the cluster
  mlfleet.ops.gpu_cluster:
    state: "{{ gpu_monitoring_state }}"
    kubeconfig: "{{ gpu_monitoring_kubeconfig }}"
    context: "{{ gpu_monitoring_context }}"
    namespace: "{{ gpu_monitoring_namespace }}"
    sources: "{{ gpu_monitoring_sources }}"
    autoscalers: "{{ gpu_monitoring_autoscalers }}"
    exporters: "{{ gpu_monitoring_exporters }}"
    scraping: "{{ gpu_monitoring_scraping }}"
    alert_groups: "{{ gpu_monitoring_alert_groups }}"
    sidecar: "{{ gpu_monitoring_sidecar }}"

- name: Publish the GPU dashboards to Grafana
  when: gpu_monitoring_grafana | length > 0
  mlfleet.ops.gpu_dashboards:
    state: "{{ gpu_monitoring_state }}"
    sources: "{{ gpu_monitoring_sources }}"
    cluster: "{{ inventory_hostname }}"
    grafana: "{{ gpu_monitoring_grafana }}"
