#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: huawei_as_configuration_info
short_description: List a project's Huawei Cloud scaling configurations
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Also lists configurations that were made by hand. User data and passwords are left out.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.huawei]
options:
  name:
    description: List only the configurations that have this name, or were declared under it.
    type: str
"""

EXAMPLES = r"""
- name: Find the images that are in use
  mlfleet.ops.huawei_as_configuration_info:
    endpoint: as.cn-north-9.myhuaweicloud.com
    project: "{{ huawei_project }}"
    access_key: "{{ vault_huawei_ak }}"
    secret_key: "{{ vault_huawei_sk }}"
    name: hpc
  register: found
"""

RETURN = r"""
configurations:
  description: Each has its C(id), C(has_user_data), and the options of M(mlfleet.ops.huawei_as_configuration).
  returned: success
  type: list
  elements: dict
"""

from dataclasses import asdict

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._huawei.converge import with_retries
from ..module_utils._huawei.module import CONNECTION, connect
from ..module_utils._huawei.ownership import declared_name


def run(module: AnsibleModule) -> Outcome:
    found = with_retries(connect(module.params).configurations, module.params["timeout"])
    chosen = [item for item in found if module.params["name"] in (None, item.name, declared_name(item.name))]
    return Outcome(details={"configurations": [asdict(item) for item in chosen]})


def main() -> None:
    module = AnsibleModule(argument_spec={**CONNECTION, "name": {"type": "str"}}, supports_check_mode=True)
    finish(module, lambda: run(module))


if __name__ == "__main__":
    main()
