---
- name: Converge
  ansible.builtin.import_playbook: mlfleet.ops.scaler
  vars:
    lab_variables: "{{ lookup('ansible.builtin.file', inventory_dir ~ '/group_vars/slurm_master.yml') | from_yaml }}"
    test_times:
      slurm:
        scale-in-time: 1  # every test waits for its nodes to go
        register-timeout-minutes: 10  # a busy machine boots them slowly
    scaler_config: "{{ lab_variables.scaler_config | combine(test_times, recursive=true) }}"
