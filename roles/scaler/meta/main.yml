---
galaxy_info:
  author: mlfleet.ops contributors
  description: Burst a Slurm cluster into a Huawei Cloud scaling group
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
