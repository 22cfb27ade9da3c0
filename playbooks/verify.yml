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
