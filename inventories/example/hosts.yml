---
slurm_master:
  hosts:
    slurm-master.example.com:

# Needed only while playbooks/scaler_node_image.yml prepares an image.
slurm_node_image:
  hosts: {}
