#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aml_endpoint_verify
short_description: Check that Azure ML online endpoints serve as declared
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Checks the credentials, then each endpoint's state, settings, traffic and scoring, and names what fails.
  - A deployment that has a C(gate) is sent that gate's sample request once.
  - It reports the last hour's HTTP 429s from Azure Monitor, and fails if a deployment with traffic refused more than
    1% of its requests since its last change.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.aml_workspace]
options:
  endpoints:
    description: As for M(mlfleet.ops.aml_endpoint).
    type: list
    elements: dict
    required: true
  site:
    description: As for M(mlfleet.ops.aml_endpoint).
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Verify the endpoints
  mlfleet.ops.aml_endpoint_verify:
    workspace: "{{ aml_endpoint_workspace }}"
    endpoints: "{{ aml_endpoint_endpoints }}"
"""

RETURN = r"""
findings:
  description: Each check has a name in C(link), its result in C(ok), and a C(detail).
  returned: when the workspace could be read
  type: list
  elements: dict
"""

from ..module_utils._aml.module import AmlModule
from ..module_utils._aml.verify import verify
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome


def check(module: AmlModule) -> Outcome:
    endpoints, refusals = module.endpoints_and_refusals()
    return verify(endpoints, module.connect(), refusals, module.site())


def main() -> None:
    module = AmlModule(
        {"endpoints": {"type": "list", "elements": "dict", "required": True}, "site": {"type": "str", "default": ""}}
    )
    finish(module, lambda: check(module))


if __name__ == "__main__":
    main()
