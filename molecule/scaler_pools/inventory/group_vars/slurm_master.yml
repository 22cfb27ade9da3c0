---
# The IDs are the stand-in's (lab/huawei/account.py). The tests override the first two variables.
cpu_image: 1a9e0000-0000-4000-8000-000000000001
left_out: ""

cloud_pools:
  spot: {spot: true}
  cpu: {}
  gpu: {flavor: pi2.2xlarge.4, image: 1a9e0000-0000-4000-8000-000000000003, maximum: 1}
slurm_pools:
  spot: {cpu: 4, price: 0.3}
  cpu: {cpu: 4, price: 1}
  gpu: {cpu: 8, gres: "gpu:1", price: 7}

scaler_cloud:
  name: node
  flavor: c7.xlarge.4
  image: "{{ cpu_image }}"
  key_name: lab
  vpc: 09c00000-0000-4000-8000-000000000001
  subnet: 50b0e700-0000-4000-8000-000000000001
  maximum: 2
  pools: "{{ cloud_pools | dict2items | rejectattr('key', '==', left_out) | items2dict }}"
  controller: # only the master can resolve the stand-in's names
    endpoint: "{{ lab.gateway }}"
    ca_file: "{{ lab_dir }}/huawei-ca.pem"

scaler_config:
  user:
    ak: LABFIRSTACCESSKEY000
    sk: labFirstSecretKey00000000000000000000000
    project: 0123456789abcdef0123456789abcdef
    ca-file: /etc/lab-cloud-ca.pem
  as:
    endpoint: as.lab-1.cloud.test
  slurm:
    stable-nodes: master
    stable-partition: stable
    variable-partition: burst
    scale-in-time: 3600 # so a node that goes has gone for another reason
  pools: "{{ slurm_pools | dict2items | rejectattr('key', '==', left_out) | items2dict }}"
  daemon:
    round-period: 1
