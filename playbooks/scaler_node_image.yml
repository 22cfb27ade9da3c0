---
- name: Prepare the elastic nodes' image
  hosts: slurm_node_image
  become: true
  gather_facts: false
  tasks:
    - name: Prepare the machine
      ansible.builtin.import_role:
        name: mlfleet.ops.scaler
        tasks_from: node_image
      vars:
        scaler_node_master: "{{ groups['slurm_master'] | first }}"
