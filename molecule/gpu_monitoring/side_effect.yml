---
- name: Check that the run in check mode changed neither the cluster nor Grafana
  hosts: gpu_clusters
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Fail if the role has created an object or a folder
      ansible.builtin.uri:
        url: "{{ item.url }}"
        headers: {Authorization: "Bearer {{ item.token }}"}
        ca_path: "{{ lab_dir }}/kube-ca.pem"
        use_proxy: false
      vars:
        kubeconfig: "{{ lookup('ansible.builtin.file', gpu_monitoring_kubeconfig) | from_json }}"
        server: "{{ kubeconfig.clusters[0].cluster.server }}"
        token: "{{ kubeconfig.users[0].user.token }}"
        ours: labelSelector=mlfleet.ops/role
      loop:
        - {url: "{{ server }}/api/v1/namespaces?{{ ours }}", token: "{{ token }}"}
        - {url: "{{ server }}/apis/autoscaling/v2/horizontalpodautoscalers", token: "{{ token }}"}
        - {url: "{{ server }}/apis/rbac.authorization.k8s.io/v1/clusterroles?{{ ours }}", token: "{{ token }}"}
        - {url: "{{ lab.grafana }}/api/folders", token: "{{ gpu_monitoring_grafana.token }}"}
      loop_control:
        label: "{{ item.url }}"
      register: listing
      failed_when: listing is failed or (listing.json['items'] if listing.json is mapping else listing.json) != []
