#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_servers
short_description: Roll out a host's TF Serving containers
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Replaces a container only when its image or settings differ, and brings the previous one back if the new one fails.
  - A failed rollout is reported by later runs, not repeated. They still write the logger's settings and start
    a stopped server.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.tfs_site]
options:
  stage:
    description:
      - V(configure) only writes the logger's settings, which running servers read again.
      - V(prepare) makes the images and tries each on a spare loopback port, which disturbs no server.
      - V(switch) then writes the logger's settings and replaces the containers.
    type: str
    choices: [configure, prepare, switch]
    required: true
  files:
    description: What to layer on the production images, from M(mlfleet.ops.tfs_build) or the user.
    type: list
    elements: dict
    default: []
"""

EXAMPLES = r"""
- name: Roll out
  mlfleet.ops.tfs_servers:
    site: "{{ settings | mlfleet.ops.tfs_site }}"
    stage: "{{ item }}"
  loop: [prepare, switch]
"""

RETURN = r"""
changes:
  description: What was done, or in check mode what would be.
  returned: success
  type: list
  elements: str
due:
  description: The servers that the switch will stop or start. After a failure, the old ones that were started.
  returned: when O(stage=prepare)
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._tfs.image import LayerFile, layer_files
from ..module_utils._tfs.rollout import Rollout
from ..module_utils._tfs.site import SERVER_BINARY, Site


def converge(module: AnsibleModule) -> Outcome:
    site = Site.from_json(module.params["site"])
    files = layer_files(module.params["files"])
    if module.check_mode and site.build and not files:
        files = [LayerFile(SERVER_BINARY, "not built yet", executable=True)]
    rollout = Rollout(site, files, module.check_mode)
    stages = {stage.__name__: stage for stage in (rollout.configure, rollout.prepare, rollout.switch)}
    return stages[module.params["stage"]]()


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "site": {"type": "str", "required": True, "no_log": True},
            "stage": {"type": "str", "choices": ["configure", "prepare", "switch"], "required": True},
            "files": {"type": "list", "elements": "dict", "default": []},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: converge(module))


if __name__ == "__main__":
    main()
