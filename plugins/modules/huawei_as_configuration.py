#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: huawei_as_configuration
short_description: Manage a Huawei Cloud scaling configuration
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - The cloud cannot change a configuration, so any change makes a new one. Each is named O(name), a hyphen and seven
    letters that are derived from its content, and that mark it as made by this module.
  - An old configuration is deleted by the first run that finds no group and no server using it.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.huawei]
options:
  state:
    description: V(absent) deletes every configuration made under O(name) that no group and no server uses.
    type: str
    choices: [present, absent]
    default: present
  name:
    description: Up to 40 lower-case letters, digits and hyphens. The servers' host names start with it.
    type: str
    required: true
  flavor:
    description: A flavor, or up to 10 joined by commas, in order of preference. Required when O(state=present).
    type: str
  image:
    description: The image's ID. Required when O(state=present).
    type: str
  key_name:
    description: The key pair for logging in. Required when O(state=present).
    type: str
  security_group:
    description: The security group's ID. By default, that of the scaling group, or else the account's default.
    type: str
  disks:
    description: The system disk, then any data disks. By default one V(SSD) of 40 GB.
    type: list
    elements: dict
    suboptions:
      size: {description: In GB., type: int, required: true}
      type: {description: "Such as V(SAS), V(GPSSD) or V(SSD).", type: str, default: SSD}
  spot:
    description: Buy spot servers, which the cloud may reclaim, instead of on-demand ones.
    type: bool
    default: false
  user_data:
    description: Text for cloud-init, up to 32 KB. It is never shown.
    type: str
"""

EXAMPLES = r"""
- name: Create the scaling configuration
  mlfleet.ops.huawei_as_configuration:
    endpoint: as.cn-north-9.myhuaweicloud.com
    project: "{{ huawei_project }}"
    access_key: "{{ vault_huawei_ak }}"
    secret_key: "{{ vault_huawei_sk }}"
    name: hpc
    flavor: c7.xlarge.4
    image: "{{ node_image_id }}"
    key_name: ops
  register: nodes
"""

RETURN = r"""
id:
  description: The configuration's ID. In check mode, a placeholder if the configuration does not exist yet.
  returned: when O(state=present)
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._huawei.converge import converge
from ..module_utils._huawei.declared import Configuration, Wanted
from ..module_utils._huawei.module import CONNECTION, STATE, connect, declared


def run(module: AnsibleModule) -> Outcome:
    options = module.params
    configurations = [declared(Configuration, options, "The configuration")] if options["state"] == "present" else []
    wanted = Wanted(options["name"], configurations, groups=None)
    outcome = converge(connect(options), wanted, module.check_mode, options["timeout"])
    outcome.details = {"id": outcome.details["configurations"][options["name"]]} if configurations else {}
    return outcome


def main() -> None:
    disk = {"size": {"type": "int", "required": True}, "type": {"type": "str", "default": "SSD"}}
    module = AnsibleModule(
        argument_spec={
            **CONNECTION,
            **STATE,
            "name": {"type": "str", "required": True},
            "flavor": {"type": "str"},
            "image": {"type": "str"},
            "key_name": {"type": "str", "no_log": False},
            "security_group": {"type": "str"},
            "disks": {"type": "list", "elements": "dict", "options": disk},
            "spot": {"type": "bool", "default": False},
            "user_data": {"type": "str", "no_log": True},
        },
        required_if=[("state", "present", ("flavor", "image", "key_name"))],
        supports_check_mode=True,
    )
    finish(module, lambda: run(module))


if __name__ == "__main__":
    main()
