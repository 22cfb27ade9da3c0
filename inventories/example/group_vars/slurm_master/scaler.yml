---
# Put the two keys beside this file: ansible-vault create group_vars/slurm_master/vault.yml
scaler_config:
  user:
    ak: "{{ vault_huawei_ak }}"
    sk: "{{ vault_huawei_sk }}"
    project: "00000000000000000000000000000000"
  as:
    endpoint: as.cn-north-9.myhuaweicloud.com
    group: 00000000-0000-0000-0000-000000000000
  slurm:
    stable-nodes: hpc-[0001-0004]
    variable-partition: dyn1
    cpu: 4
