#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gitops_verify
short_description: Check that a host is kept up to date from Git
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Checks the timer, the Python environment, the pause, the schedule, the last run and the metrics file. It fails
    and names each check that did not pass. A difference from Git that a run in report mode found is a failure too.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only]
"""

EXAMPLES = r"""
- name: Check that the host pulls from Git
  become: true
  mlfleet.ops.gitops_verify:
"""

RETURN = r"""
findings:
  description: One entry for each check.
  returned: when the host is set up to pull
  type: list
  elements: dict
  sample: [{link: last run, ok: true, detail: unchanged at commit 3f2a9c1d0b7e}]
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._gitops.layout import Layout
from ..module_utils._gitops.verify import verify


def main() -> None:
    finish(AnsibleModule(argument_spec={}, supports_check_mode=True), lambda: verify(Layout()))


if __name__ == "__main__":
    main()
