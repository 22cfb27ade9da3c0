#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: scaler_info
short_description: Tell which scaler versions a master has, and which wheels it would need
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - M(mlfleet.ops.scaler_service) asks this in order to bring the right wheels, and only when they are missing.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only]
"""

EXAMPLES = r"""
- name: Find the Python and architecture to fill a wheel folder for
  mlfleet.ops.scaler_info:
  register: master
"""

RETURN = r"""
target:
  description: The host's Python, architecture and C library.
  returned: success
  type: dict
  sample: {python: 3.9.21, implementation: cpython, machine: aarch64, glibc: "2.34"}
releases:
  description: The IDs of the installed versions.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._scaler import releases


def main() -> None:
    module = AnsibleModule(argument_spec={}, supports_check_mode=True)
    module.exit_json(changed=False, target=releases.target(), releases=releases.installed())


if __name__ == "__main__":
    main()
