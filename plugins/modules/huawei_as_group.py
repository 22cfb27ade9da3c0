#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: huawei_as_group
short_description: Manage a Huawei Cloud scaling group, apart from its size
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - A new group is resumed once. A group that is paused later stays paused.
  - The group deletes disks and addresses with its servers, and checks their health every five minutes.
  - The desired number is left alone, except that it is raised to O(minimum).
  - The module recognizes its group by a mark in the description, and changes no group without that mark.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.huawei]
options:
  state:
    description: V(absent) deletes the group if it is empty. Otherwise it keeps the group from growing, and warns.
    type: str
    choices: [present, absent]
    default: present
  name:
    description: Up to 40 lower-case letters, digits and hyphens.
    type: str
    required: true
  configuration:
    description: The ID of the configuration for new servers. Required when O(state=present).
    type: str
  vpc:
    description: The VPC's ID, which cannot change. Required when O(state=present).
    type: str
  subnet:
    description: The subnet's ID. It can change while the group is empty and paused. Required when O(state=present).
    type: str
  zones:
    description: The availability zones, which can change when O(subnet) can. By default the cloud chooses.
    type: list
    elements: str
  minimum:
    description: Raising it above the desired number buys servers at once.
    type: int
    default: 0
  maximum:
    description:
      - It is never set below the group's size, since the cloud would delete servers. Later runs lower it further.
      - Required when O(state=present).
    type: int
  adopt:
    description: The ID of an existing group to take over, with its members. It keeps its name.
    type: str
"""

EXAMPLES = r"""
- name: Create the scaling group
  mlfleet.ops.huawei_as_group:
    endpoint: as.cn-north-9.myhuaweicloud.com
    project: "{{ huawei_project }}"
    access_key: "{{ vault_huawei_ak }}"
    secret_key: "{{ vault_huawei_sk }}"
    name: hpc
    configuration: "{{ nodes.id }}"
    vpc: "{{ vpc_id }}"
    subnet: "{{ subnet_id }}"
    maximum: 8
"""

RETURN = r"""
id:
  description: The group's ID. In check mode, a placeholder if the group does not exist yet.
  returned: when O(state=present)
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._huawei.converge import converge
from ..module_utils._huawei.declared import Group, Wanted
from ..module_utils._huawei.module import CONNECTION, STATE, connect, declared


def run(module: AnsibleModule) -> Outcome:
    options = module.params
    groups = [declared(Group, options, "The group")] if options["state"] == "present" else []
    wanted = Wanted(options["name"], configurations=None, groups=groups)
    outcome = converge(connect(options), wanted, module.check_mode, options["timeout"])
    outcome.details = {"id": outcome.details["groups"][options["name"]]} if groups else {}
    return outcome


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **CONNECTION,
            **STATE,
            "name": {"type": "str", "required": True},
            "configuration": {"type": "str"},
            "vpc": {"type": "str"},
            "subnet": {"type": "str"},
            "zones": {"type": "list", "elements": "str"},
            "minimum": {"type": "int", "default": 0},
            "maximum": {"type": "int"},
            "adopt": {"type": "str"},
        },
        required_if=[("state", "present", ("configuration", "vpc", "subnet", "maximum"))],
        supports_check_mode=True,
    )
    finish(module, lambda: run(module))


if __name__ == "__main__":
    main()
