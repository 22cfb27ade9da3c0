#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_logs_info
short_description: Summarise a server's prediction logs
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Counts lines and errors and gives latency percentiles, for each model. It returns no input or output.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only]
options:
  path:
    description: A server's log folder.
    type: path
    required: true
  days:
    description: How many of the newest daily files to read. V(0) reads all.
    type: int
    default: 0
"""

EXAMPLES = r"""
- name: Summarise the last week
  become: true
  mlfleet.ops.tfs_logs_info:
    path: /var/log/tfs-logging/rank
    days: 7
"""

RETURN = r"""
models:
  description: By model name. Percentiles use the nearest rank. C(estimated_calls) divides each line by its rate.
  returned: success
  type: dict
  sample: {rank: {lines: 86, errors: 1, estimated_calls: 860000, latency_ms: {p50: 2.1, p90: 4, p99: 9.3, max: 9.3}}}
files:
  description: The files that were read.
  returned: success
  type: list
  elements: str
unreadable_lines:
  description: The number of incomplete lines, which a power failure can leave.
  returned: success
  type: int
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._tfs.logs import summarise


def main() -> None:
    module = AnsibleModule(
        argument_spec={"path": {"type": "path", "required": True}, "days": {"type": "int", "default": 0}},
        supports_check_mode=True,
    )
    finish(module, lambda: Outcome(details=summarise(Path(module.params["path"]), module.params["days"])))


if __name__ == "__main__":
    main()
