#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aml_deployment_info
short_description: List the deployments of an Azure ML online endpoint
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description: [Gives each deployment's state and capacity. The values of its variables are left out.]
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.aml_workspace]
options:
  endpoint:
    description: The endpoint's name.
    type: str
    required: true
  name:
    description: Only this deployment. The list is empty if it does not exist.
    type: str
  log_lines:
    description: Also give this many lines from the end of each server's log, and of a failed model download's.
    type: int
    default: 0
"""

EXAMPLES = r"""
- name: Read a deployment's settings and log
  mlfleet.ops.aml_deployment_info:
    workspace: "{{ aml_endpoint_workspace }}"
    endpoint: my-endpoint
    name: blue
    log_lines: 100
  register: found
"""

RETURN = r"""
deployments:
  description:
    - Each has C(name), C(state), C(ours), C(tags), C(model), C(environment), C(instance_type), C(instance_count),
      C(request_settings), C(worker_count), C(environment_variable_names) and, if asked for, C(log).
    - C(autoscale) has the C(name), C(ours), C(enabled), C(min_instances) and C(max_instances) of the deployment's
      setting in Azure Monitor. It is null if there is none, or if the credentials may not read it.
  returned: success
  type: list
  elements: dict
"""

from ..module_utils._aml import info
from ..module_utils._aml.module import AmlModule
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome


def describe(module: AmlModule) -> Outcome:
    options = module.params
    found = info.deployments(module.connect(), options["endpoint"], options["name"], options["log_lines"])
    return Outcome(details={"deployments": found})


def main() -> None:
    module = AmlModule(
        {
            "endpoint": {"type": "str", "required": True},
            "name": {"type": "str"},
            "log_lines": {"type": "int", "default": 0},
        }
    )
    finish(module, lambda: describe(module))


if __name__ == "__main__":
    main()
