#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_patch
short_description: Add the prediction logger to TF Serving's source
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Makes two edits to C(predict_impl.cc) and one to its C(BUILD) file, and adds the logger's headers.
  - Writes nothing unless each line to edit occurs exactly once, as it does in TF Serving 1.11 to 2.20.
extends_documentation_fragment: [mlfleet.ops.attributes]
options:
  path:
    description: The root of the source tree, which holds C(tensorflow_serving/).
    type: path
    required: true
  logger_source:
    description: Set by the action plugin. The text of each header.
    type: dict
"""

EXAMPLES = r"""
- name: Patch a checkout for a build of our own
  mlfleet.ops.tfs_patch:
    path: /src/serving
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._tfs.patch import patch_tree


def main() -> None:
    module = AnsibleModule(
        argument_spec={"path": {"type": "path", "required": True}, "logger_source": {"type": "dict"}},
        supports_check_mode=True,
    )
    finish(module, lambda: patch_tree(Path(module.params["path"]), module.params["logger_source"], module.check_mode))


if __name__ == "__main__":
    main()
