#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: scaler_verify
short_description: Check that the Slurm scaler is doing its work
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Follows the chain from the cloud keys through Slurm's settings, the daemon, its placeholders and its nodes
    to the metric, and fails naming each link that is broken.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only]
"""

EXAMPLES = r"""
- name: Verify the scaler
  become: true
  mlfleet.ops.scaler_verify:
"""

RETURN = r"""
findings:
  description: One entry for each link.
  returned: when the scaler is installed
  type: list
  elements: dict
  sample: [{link: placeholders, ok: true, detail: "dyn1 accepts jobs for 8 of the group's 8 nodes"}]
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.errors import RefusalError
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._scaler.layout import Record


def verify() -> Outcome:
    record = Record.load()
    if not record.release:
        raise RefusalError("The scaler is not installed on this host; run site.yml")
    answer = record.installed.require("verify", Path(record.config), "The scaler is not doing its work")
    return Outcome(details={"findings": answer["findings"]})


def main() -> None:
    finish(AnsibleModule(argument_spec={}, supports_check_mode=True), verify)


if __name__ == "__main__":
    main()
