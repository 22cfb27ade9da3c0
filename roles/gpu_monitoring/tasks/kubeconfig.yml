---
- name: Refuse a kubeconfig's content in place of its path, before anything can show it
  ansible.builtin.assert:
    that: gpu_monitoring_kubeconfig is string and gpu_monitoring_kubeconfig is not search('[\n{]')
    fail_msg: gpu_monitoring_kubeconfig must be the path of a file, not its content.
    quiet: true
