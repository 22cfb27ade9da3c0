#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aml_load_check
short_description: Send a limited test load to an Azure ML online endpoint
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Each caller sends its share of the requests one after another, and none is retried.
  - The requests are real, and compete with those of the endpoint's users.
extends_documentation_fragment: [mlfleet.ops.aml_workspace]
attributes:
  check_mode:
    description: The task is skipped, as it would send real requests.
    support: none
  diff_mode:
    description: Has no changes to show.
    support: none
options:
  endpoint:
    description: The endpoint's name.
    type: str
    required: true
  deployment:
    description: Send the requests to this deployment, even if it has no traffic.
    type: str
  check:
    description:
      - C(callers), from 1 to 500, and the sample as C(request) or C(request_file), with its C(content_type).
      - C(requests) is the total (default 4 for each caller, at most 10000). C(max_seconds) is the time limit (300).
      - The task fails above C(max_failures), by default 0, or above C(max_p95_seconds) if that is given.
      - It also fails on an answer that differs from C(expect) or C(expect_file) by more than C(tolerance). Without
        these, it fails on an answer that has a text under the key C(error).
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Try green with 50 callers
  mlfleet.ops.aml_load_check:
    workspace: "{{ aml_endpoint_workspace }}"
    endpoint: my-endpoint
    deployment: green
    check: {callers: 50, request_file: sample-request.json, max_p95_seconds: 2}
"""

RETURN = r"""
summary:
  description: The report as lines of text.
  returned: success
  type: list
  elements: str
report:
  description: Throughput and latency count only the served requests. Status 0 stands for no answer.
  returned: when requests were sent
  type: dict
  sample:
    passed: true
    sent: 200
    served: 200
    wrong: 0
    seconds: 4.1
    requests_per_second: 48.8
    p50_seconds: 1.0
    p95_seconds: 1.02
    statuses: [{status: 200, count: 200, meaning: served}]
"""

from ..module_utils._aml import load_check
from ..module_utils._aml.module import AmlModule
from ..module_utils._common.declared import parse
from ..module_utils._common.errors import RefusalError
from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome


def measure(module: AmlModule) -> Outcome:
    options = module.params
    check = parse(load_check.LoadCheck, options.pop("check"), "check")  # keeps the sample out of the result
    report = load_check.run(module.connect(), options["endpoint"], options["deployment"], check)
    if not report.passed:
        raise RefusalError(f"The load check failed.\n{report.text()}", report=report.summary())
    return Outcome(details={"report": report.summary(), "summary": report.text().splitlines()})


def main() -> None:
    module = AmlModule(
        {
            "endpoint": {"type": "str", "required": True},
            "deployment": {"type": "str"},
            "check": {"type": "dict", "required": True},
        },
        supports_check_mode=False,
    )
    finish(module, lambda: measure(module))


if __name__ == "__main__":
    main()
