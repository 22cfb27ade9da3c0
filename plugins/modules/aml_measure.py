#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aml_measure
short_description: Measure the load of an Azure ML online deployment
version_added: 0.2.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Steps up the callers of a deployment without traffic, reads its CPU and memory from Azure Monitor, and prints the
    C(load) for M(mlfleet.ops.aml_endpoint), with a table of callers against throughput and p95.
  - It changes nothing, but the requests are real. It runs on the controller, and prints a line after each step.
extends_documentation_fragment: [mlfleet.ops.aml_workspace]
attributes:
  check_mode:
    description: Tells which steps it would take, and sends no request.
    support: full
  diff_mode:
    description: Has no changes to show.
    support: none
options:
  measurement:
    description:
      - The C(endpoint), the C(deployment), and the sample as C(request) or C(request_file), with its C(content_type).
      - Your peak as C(concurrent_clients) or C(requests_per_second), which is only copied into the load.
      - Optionally C(max_callers) (100), C(step_seconds) (180), C(max_wait_seconds) (900) and C(server).
      - A deployment with live or mirrored traffic is refused, unless C(allow_live_traffic) is true.
    type: raw
    required: true
"""

EXAMPLES = r"""
- name: Find the load of green for 50 callers
  mlfleet.ops.aml_measure:
    workspace: "{{ aml_endpoint_workspace }}"
    measurement: {endpoint: my-endpoint, deployment: green, request_file: sample-request.json, concurrent_clients: 50}
"""

RETURN = r"""
load:
  description: The value for the deployment's C(load).
  returned: success, except in check mode
  type: dict
steps:
  description:
    - For each step, C(callers), C(requests_per_second), C(p95_seconds), C(failed), C(cpu_percent) and
      C(memory_percent). A figure that is not known is null.
  returned: success, except in check mode
  type: list
  elements: dict
summary:
  description: The lines that it printed at the end.
  returned: success
  type: list
  elements: str
"""
