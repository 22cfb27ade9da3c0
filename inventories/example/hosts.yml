---
# The primary slurmctld host, reached by SSH with sudo. Only one scaler may run, so leave a backup master out.
slurm_master:
  hosts:
    slurm-master.example.com:

# Needed only while the playbook mlfleet.ops.scaler_node_image prepares an image.
slurm_node_image:
  hosts: {}
