#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_verify
short_description: Check that a host's TF Serving containers serve and log
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Follows each server from its container through its models, its clock and its logger to its log,
    and names the first broken link. It also warns of a sampling rule that matches nothing on this host.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.tfs_site]
"""

EXAMPLES = r"""
- name: Verify
  mlfleet.ops.tfs_verify:
    site: "{{ settings | mlfleet.ops.tfs_site }}"
"""

RETURN = r"""
findings:
  description: One entry for each link.
  returned: when the engine answers
  type: list
  elements: dict
  sample: [{link: "rank: rates", ok: true, detail: "others 1/100000, _A_ 1/10000"}]
matched_rules:
  description: The rules that apply to a model of this host's. Empty unless rules match on the model.
  returned: success
  type: list
  elements: str
idle_rules:
  description: The rules that apply to none. Empty unless rules match on the model.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._outcome import finish
from ..module_utils._tfs.site import Site
from ..module_utils._tfs.verify import verify


def main() -> None:
    module = AnsibleModule(
        argument_spec={"site": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    finish(module, lambda: verify(Site.from_json(module.params["site"])))


if __name__ == "__main__":
    main()
