#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aml_endpoint_info
short_description: List Azure ML online endpoints
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description: [Gives each endpoint's state and traffic. It never reads a key.]
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.aml_workspace]
options:
  name:
    description: Only this endpoint. The list is empty if it does not exist.
    type: str
"""

EXAMPLES = r"""
- name: See where the traffic goes
  mlfleet.ops.aml_endpoint_info:
    workspace: "{{ aml_endpoint_workspace }}"
    name: my-endpoint
  register: found
"""

RETURN = r"""
endpoints:
  description:
    - Each has C(name), C(state), C(ours), C(tags), C(auth_mode), C(compute), C(scoring_uri), C(traffic)
      and C(mirror_traffic).
  returned: success
  type: list
  elements: dict
"""

from ..module_utils._aml import info
from ..module_utils._aml.module import AmlModule
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome


def main() -> None:
    module = AmlModule({"name": {"type": "str"}})
    finish(module, lambda: Outcome(details={"endpoints": info.endpoints(module.connect(), module.params["name"])}))


if __name__ == "__main__":
    main()
