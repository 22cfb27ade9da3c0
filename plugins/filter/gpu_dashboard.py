# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_dashboard
short_description: Build the Grafana dashboard for a source of GPU metrics
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - The dashboard is for Grafana 8.3 or later.
options:
  _input:
    description: The source's name.
    type: str
    choices: [tke, tke_supernode, dcgm]
    required: true
"""

EXAMPLES = r"""
content: "{{ 'dcgm' | mlfleet.ops.gpu_dashboard | to_nice_json }}"
"""

RETURN = r"""
_value:
  description: The dashboard.
  type: dict
"""

from collections.abc import Callable
from typing import Any

from ..module_utils._gpu import dashboard
from ..module_utils._gpu.settings import source_named
from ..plugin_utils._common.filters import refusing_as_a_filter


def gpu_dashboard(source: str) -> dict[str, Any]:
    with refusing_as_a_filter():
        return dashboard.for_source(source_named(source))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"gpu_dashboard": gpu_dashboard}
