#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_dashboards
short_description: Put the GPU dashboards into Grafana
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Each source has one dashboard with a fixed uid, which all clusters share. It is saved only if it differs.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.grafana]
options:
  sources:
    description: One or more of V(tke), V(tke_supernode) and V(dcgm).
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Publish the dashboards
  mlfleet.ops.gpu_dashboards:
    sources: [tke, tke_supernode]
    cluster: tke-prod
    grafana: {url: "https://grafana.example.com", token: "{{ vault_grafana_token }}"}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._gpu import dashboard, settings
from ..module_utils._grafana import module as grafana


def converge(module: AnsibleModule) -> Outcome:
    dashboards = [dashboard.for_source(source) for source in settings.sources_from(module.params["sources"])]
    return grafana.converge(module, dashboards, default_folder="GPU")


def main() -> None:
    sources = {"type": "list", "elements": "str", "required": True}
    module = AnsibleModule(argument_spec={**grafana.OPTIONS, "sources": sources}, supports_check_mode=True)
    finish(module, lambda: converge(module))


if __name__ == "__main__":
    main()
