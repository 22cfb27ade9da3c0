#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: scaler_cloud
short_description: Make all of a Slurm scaler's scaling groups
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Does for each pool what M(mlfleet.ops.huawei_as_configuration) and M(mlfleet.ops.huawei_as_group) do, and removes
    the groups of pools that are no longer declared. It calls the cloud from the controller.
  - The task's host must be the Slurm master. Groups that another cluster has made are never changed.
  - It first validates the scaler's config as it will be with the groups' IDs.
extends_documentation_fragment: [mlfleet.ops.attributes]
requirements: [huaweicloudsdkas, pydantic]
options:
  state:
    description:
      - V(prepared) is for before the scaler has its new config. It raises no minimum and deletes no group, and it
        refuses if a group that is no longer declared has or awaits members. In check mode it reports as
        V(present) does.
      - V(absent) deletes the groups that are empty, and warns of the others.
    type: str
    choices: [prepared, present, absent]
    default: present
  cloud:
    description: The role's C(scaler_cloud).
    type: raw
    required: true
  config:
    description: The keys of a scalerConfig.yaml or its text, without the groups' IDs.
    type: raw
    required: true
  cluster:
    description: RV(cluster) of an earlier task, to use instead of asking the master.
    type: dict
notes:
  - This is a step of the role C(mlfleet.ops.scaler), which is the way to use it.
"""

EXAMPLES = r"""
- name: Make the scaling groups
  mlfleet.ops.scaler_cloud:
    cloud: "{{ scaler_cloud }}"
    config: "{{ scaler_config }}"
  register: made
"""

RETURN = r"""
changes:
  description: What was done, or in check mode what would be.
  returned: success
  type: list
  elements: str
cluster:
  description: What M(mlfleet.ops.scaler_info) told of the master's cluster.
  returned: success
  type: dict
settings:
  description: The groups' IDs, for P(mlfleet.ops.scaler_config_with#filter).
  returned: success
  type: dict
  sample: {pools.gpu.group: de2aa26c-12f7-4882-824f-6c2886bb91e1}
groups_exist:
  description: False if check mode has made up an ID.
  returned: success
  type: bool
unfinished:
  description: Whether V(prepared) has left something for V(present) to do.
  returned: success
  type: bool
"""
