---
- name: Verify the scaler
  hosts: slurm_master
  become: true
  gather_facts: false
  tags: [scaler]
  tasks:
    - name: Check each link
      ansible.builtin.import_role:
        name: mlfleet.ops.scaler
        tasks_from: verify

- name: Verify GPU monitoring
  hosts: gpu_clusters
  connection: local
  gather_facts: false
  tags: [gpu_monitoring]
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Check each link
      ansible.builtin.import_role:
        name: mlfleet.ops.gpu_monitoring
        tasks_from: verify

- name: Verify the Azure ML online endpoints
  hosts: aml_workspaces
  connection: local
  gather_facts: false
  tags: [aml_endpoint]
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Check each link
      ansible.builtin.import_role:
        name: mlfleet.ops.aml_endpoint
        tasks_from: verify

- name: Verify TF Serving
  hosts: tf_serving
  become: true
  gather_facts: false
  tags: [tfs_logging]
  tasks:
    - name: Check each link
      ansible.builtin.import_role:
        name: mlfleet.ops.tfs_logging
        tasks_from: verify
