---
- name: Validate the variables
  ansible.builtin.import_tasks: validate.yml

- name: Check that GPU metrics reach Prometheus and each HPA
  when: gpu_monitoring_state != 'absent'
  mlfleet.ops.gpu_verify:
    kubeconfig: "{{ gpu_monitoring_kubeconfig }}"
    context: "{{ gpu_monitoring_context }}"
    namespace: "{{ gpu_monitoring_namespace }}"
    sources: "{{ gpu_monitoring_sources }}"
    autoscalers: "{{ gpu_monitoring_autoscalers }}"
    prometheus: "{{ gpu_monitoring_prometheus or omit }}"
  register: __gpu_monitoring_verified
