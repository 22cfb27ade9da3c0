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
  - Each source has one dashboard with a fixed uid, which serves every cluster. It is written only if it differs.
  - Needs Grafana 8.2 or later.
requirements: [grafana-client, grafana-foundation-sdk==0.0.21, pydantic]
extends_documentation_fragment: [mlfleet.ops.attributes]
options:
  sources:
    description: One or more of V(tke), V(tke_supernode) and V(dcgm).
    type: list
    elements: str
    required: true
  cluster:
    description: A name for the caller. The one that first placed a dashboard decides its folder.
    type: str
    required: true
  state:
    description: V(absent) does nothing unless O(grafana.remove_dashboards) is set.
    type: str
    choices: [present, absent]
    default: present
  grafana:
    description: The Grafana to write to.
    type: dict
    required: true
    suboptions:
      url: {description: Its address., type: str, required: true}
      token: {description: A service account token with the Editor role., type: str, required: true}
      folder: {description: The title of a top-level folder. It is made if missing., type: str, default: GPU}
      ca_file: {description: The authorities to trust instead of the public ones., type: path}
      remove_dashboards: {description: Confirms that no other cluster uses them., type: bool, default: false}
"""

EXAMPLES = r"""
- name: Publish the dashboards
  mlfleet.ops.gpu_dashboards:
    sources: [tke, tke_supernode]
    cluster: tke-prod
    grafana: {url: "https://grafana.example.com", token: "{{ vault_grafana_token }}"}
"""

RETURN = r"""
changes:
  description: What was done, or in check mode what would be.
  returned: success
  type: list
  elements: str
  sample: [create dashboard mlfleet-gpu-tke]
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _grafana as grafana
from ..module_utils._gpu import dashboard, settings
from ..module_utils._outcome import Outcome, finish, require_plain_url


def converge(module: AnsibleModule) -> Outcome:
    given = module.params
    require_plain_url(module, "Grafana's url", given["grafana"]["url"])
    dashboards = [dashboard.for_source(source) for source in settings.sources_from(given["sources"])]
    if given["state"] == "absent":
        return grafana.withdraw(given["grafana"], [item["uid"] for item in dashboards], module.check_mode)
    return grafana.publish(given["grafana"], dashboards, given["cluster"], module.check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "sources": {"type": "list", "elements": "str", "required": True},
            "cluster": {"type": "str", "required": True},
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "grafana": {"type": "dict", "required": True, "options": grafana.OPTIONS},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: converge(module))


if __name__ == "__main__":
    main()
