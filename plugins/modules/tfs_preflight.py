#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_preflight
short_description: Check a serving host before anything is built or switched
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - If a killed run left a server stopped in the middle of a switch, only brings that back, and returns RV(recovered).
  - Pulls a production image that is missing. Refuses a missing volume, a C(logging_config) in a model config,
    and a hand-made container that may not be replaced or has something that would be lost.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.tfs_site]
options:
  given:
    description: The user's own files for the image, from P(mlfleet.ops.tfs_binary_files#filter).
    type: list
    elements: dict
    default: []
  recover:
    description: Turn it off for the call that follows a recovery, which may have failed and would only be repeated.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Check the host
  mlfleet.ops.tfs_preflight:
    site: "{{ settings | mlfleet.ops.tfs_site }}"
"""

RETURN = r"""
recovered:
  description: Whether a server was brought back. Nothing was checked then, so call the module again.
  returned: success
  type: bool
versions:
  description: The TF Serving release in each production image, if a build has to agree with it.
  returned: unless RV(recovered)
  type: dict
settled_with:
  description: The SHA-256 of the files with which the host needs no rollout, or null if none are known.
  returned: unless RV(recovered)
  type: list
  elements: str
stored:
  description: The SHA-256 of each binary or library that the host already has.
  returned: unless RV(recovered)
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._tfs import preflight
from ..module_utils._tfs.image import layer_files
from ..module_utils._tfs.site import Site


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "site": {"type": "str", "required": True, "no_log": True},
            "given": {"type": "list", "elements": "dict", "default": []},
            "recover": {"type": "bool", "default": True},
        },
        supports_check_mode=True,
    )
    site = Site.from_json(module.params["site"])
    given = layer_files(module.params["given"])
    finish(module, lambda: preflight.check(site, given, module.check_mode, module.params["recover"]))


if __name__ == "__main__":
    main()
