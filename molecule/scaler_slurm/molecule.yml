---
# What depends on Slurm's version. It runs once for each value of LAB_SLURM.
ansible:
  playbooks:
    create: create.yml
scenario:
  test_sequence: [destroy, create, converge, verify, destroy]
