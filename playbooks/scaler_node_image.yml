---
- name: Prepare the machine from which the cloud nodes' image is made
  hosts: slurm_node_image
  become: true
  gather_facts: false
  tasks:
    - name: Install and configure slurmd
      ansible.builtin.import_role:
        name: mlfleet.ops.scaler
        tasks_from: node_image
      vars:
        scaler_node_master: "{{ groups['slurm_master'] | first }}"
