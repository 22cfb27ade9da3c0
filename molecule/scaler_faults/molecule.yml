---
# What the daemon does about faults, whatever Slurm's version.
ansible:
  playbooks:
    create: ../scaler_slurm/create.yml
    converge: ../scaler_slurm/converge.yml
scenario:
  test_sequence: [destroy, create, converge, verify, destroy]
