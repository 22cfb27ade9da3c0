#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_build
short_description: Build TF Serving with the prediction logger
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Patches the source and runs the user's command in a detached container, once for each set of inputs.
  - Call it again while it returns RV(running). A failed build is reported by later runs, not repeated.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.tfs_site]
options:
  engine:
    description: The build host's container engine.
    type: str
    choices: [docker, podman]
    required: true
  engine_socket:
    description: The path of that engine's socket, if it is not the usual one.
    type: str
    default: ""
  directory:
    description: The build host's folder for builds and their cache.
    type: path
    required: true
  versions:
    description: The release in each production image, which the source must agree with.
    type: dict
    default: {}
  wait:
    description: Seconds after which to return, although the build goes on.
    type: int
    default: 120
"""

EXAMPLES = r"""
- name: Build
  mlfleet.ops.tfs_build:
    site: "{{ settings | mlfleet.ops.tfs_site }}"
    engine: docker
    directory: /var/lib/tfs-logging
  register: built
  until: not built.running | default(false)
  retries: 720
"""

RETURN = r"""
running:
  description: Whether the build still goes on.
  returned: success
  type: bool
files:
  description: The binary, once there is one, as P(mlfleet.ops.tfs_binary_files#filter) would give it.
  returned: success
  type: list
  elements: dict
log:
  description: The path of the build's log.
  returned: once the build has started
  type: str
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.errors import RefusalError
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._tfs.build import Builder
from ..module_utils._tfs.engine import Engine
from ..module_utils._tfs.site import Site


def converge(module: AnsibleModule) -> Outcome:
    options = module.params
    site = Site.from_json(options["site"])
    if not site.build:
        raise RefusalError("There is nothing to build; set tfs_logging_build")
    engine = Engine(options["engine"], options["engine_socket"])
    builder = Builder(engine, Path(options["directory"]), site.build, site.logger_source)
    return builder.converge(options["versions"], site.retry_failed, options["wait"], module.check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "site": {"type": "str", "required": True, "no_log": True},
            "engine": {"type": "str", "choices": ["docker", "podman"], "required": True},
            "engine_socket": {"type": "str", "default": ""},
            "directory": {"type": "path", "required": True},
            "versions": {"type": "dict", "default": {}},
            "wait": {"type": "int", "default": 120},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: converge(module))


if __name__ == "__main__":
    main()
