#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: huawei_as_group_info
short_description: List a project's Huawei Cloud scaling groups
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Also lists groups that were made by hand, for instance to find the ID to adopt.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.huawei]
options:
  name:
    description: List only the groups that have this name, or were adopted under it.
    type: str
"""

EXAMPLES = r"""
- name: See how many servers are being billed
  mlfleet.ops.huawei_as_group_info:
    endpoint: as.cn-north-9.myhuaweicloud.com
    project: "{{ huawei_project }}"
    access_key: "{{ vault_huawei_ak }}"
    secret_key: "{{ vault_huawei_sk }}"
  register: found
"""

RETURN = r"""
groups:
  description:
    - Each has its C(id), C(description), C(status), C(desired) number, number of C(members), whether it is C(scaling),
      its C(policy) on health and deletion, and the options of M(mlfleet.ops.huawei_as_group).
    - C(owner) is the name under which this collection manages it, or null.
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


def run(module: AnsibleModule) -> Outcome:
    found = with_retries(connect(module.params).groups, module.params["timeout"])
    chosen = [item for item in found if module.params["name"] in (None, item.name, item.mark and item.mark.name)]
    return Outcome(details={"groups": [{**asdict(item), "owner": item.mark and item.mark.owner} for item in chosen]})


def main() -> None:
    module = AnsibleModule(argument_spec={**CONNECTION, "name": {"type": "str"}}, supports_check_mode=True)
    finish(module, lambda: run(module))


if __name__ == "__main__":
    main()
