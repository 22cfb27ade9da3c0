# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: aml_sizing
short_description: Size an Azure ML online deployment for a load
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Finds the fewest instances that serve the load without HTTP 429, and then the fewest workers on each.
options:
  _input:
    description:
      - C(seconds_per_request), and either C(concurrent_clients) or C(requests_per_second).
      - C(model_memory_mib) or C(workers_per_instance), unless one worker on each instance is enough.
      - Optionally C(cpu_fraction), C(p95_seconds_per_request) and C(allow_waiting).
    type: dict
    required: true
  cores:
    description: The cores of one instance.
    type: float
    required: true
  memory_gib:
    description: The memory of one instance.
    type: float
    required: true
  kind:
    description: The kind of deployment, which sets the maximum timeout and workers, and whether requests may wait.
    type: str
    choices: [managed, kubernetes, promptflow]
    default: managed
"""

EXAMPLES = r"""
load: {seconds_per_request: 0.5, concurrent_clients: 50, cpu_fraction: 0.05, model_memory_mib: 20}
sizing: "{{ load | mlfleet.ops.aml_sizing(cores=2, memory_gib=7) }}"
"""

RETURN = r"""
_value:
  description:
    - C(request_settings), C(worker_count), C(instance_count), and under C(predicted) both C(requests_per_second)
      and C(p95_seconds).
    - Except on Kubernetes also C(quota_cores), with the 20% that Azure reserves on most sizes.
  type: dict
"""

from collections.abc import Callable
from typing import Any

from ..module_utils._aml.sizing import MAX_TIMEOUT_MS, Load, Machine, size
from ..module_utils._common.declared import parse
from ..module_utils._common.errors import RefusalError
from ..plugin_utils._common.filters import refusing_as_a_filter
from ..plugin_utils._common.variables import plain


def aml_sizing(load: object, cores: object = None, memory_gib: object = None, kind: str = "managed") -> dict[str, Any]:
    with refusing_as_a_filter():
        if kind not in MAX_TIMEOUT_MS:
            raise RefusalError(f"kind is {kind!r}. Use one of {', '.join(MAX_TIMEOUT_MS)}.")
        machine = parse(Machine, plain({"cores": cores, "memory_gib": memory_gib}), "aml_sizing")
        sizing = size(parse(Load, plain(load), "load"), machine, kind)
    quota = {} if kind == "kubernetes" else {"quota_cores": machine.quota_cores(sizing.instances)}
    return {**sizing.report(), **quota}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"aml_sizing": aml_sizing}
