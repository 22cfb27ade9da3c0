# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: tfs_site
short_description: Validate the variables of the role tfs_logging
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Reports each invalid key, and adds the zone file and the logger's source. This is a step of the role.
options:
  _input:
    description: The role's variables, without their prefix.
    type: dict
    required: true
"""

EXAMPLES = r"""
site: "{{ settings | mlfleet.ops.tfs_site }}"
"""

RETURN = r"""
_value:
  description: JSON for the role's modules. It may hold secrets, so it is one string that they hide as a whole.
  type: str
"""

import json
from collections.abc import Callable
from dataclasses import asdict

from ..plugin_utils._common.filters import refusing_as_a_filter
from ..plugin_utils._common.variables import plain
from ..plugin_utils._tfs import inventory


def tfs_site(variables: object) -> str:
    with refusing_as_a_filter():
        return json.dumps(asdict(inventory.host_settings(plain(variables))))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"tfs_site": tfs_site}
