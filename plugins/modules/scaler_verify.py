#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: scaler_verify
short_description: Check that the Slurm scaler works
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Checks the cloud keys, Slurm's settings, the daemon, its placeholder nodes, its nodes and the metric.
    It fails with a line for each check that did not pass.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only]
"""

EXAMPLES = r"""
- name: Verify the scaler
  become: true
  mlfleet.ops.scaler_verify:
"""

RETURN = r"""
findings:
  description: One entry for each check. C(link) is the name of the check.
  returned: when the scaler is installed
  type: list
  elements: dict
  sample: [{link: placeholders, ok: true, detail: "dyn1 accepts jobs for 8 of the group's 8 nodes"}]
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.errors import RefusalError
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome, verdict
from ..module_utils._scaler.record import Record
from ..module_utils._scaler.versions import as_findings


def verify() -> Outcome:
    warnings: list[str] = []
    record = Record.load(warnings)
    if not record.release:
        raise RefusalError("The scaler is not installed on this host. Run site.yml to install it.")
    heading = "The scaler does not work, because these checks failed"
    outcome = verdict(heading, as_findings(record.version.require("verify", Path(record.config), heading)["findings"]))
    outcome.warnings = warnings
    return outcome


def main() -> None:
    finish(AnsibleModule(argument_spec={}, supports_check_mode=True), verify)


if __name__ == "__main__":
    main()
