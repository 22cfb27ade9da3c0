# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: verify_report
short_description: Put the results of the roles' verify into one report
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - This is a step of the playbook C(mlfleet.ops.verify).
options:
  _input:
    description: Each has a C(role), a C(host), whether that is C(ok), and the task's C(findings) and C(msg).
    type: list
    elements: dict
    required: true
"""

EXAMPLES = r"""
report: "{{ outcomes | mlfleet.ops.verify_report }}"
"""

RETURN = r"""
_value:
  description: A line for each role on each host, with a line for each of its links, and then the count.
  type: list
  elements: str
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


def verify_report(outcomes: Sequence[Mapping[str, Any]]) -> list[str]:
    lines = [line for outcome in outcomes for line in _section(outcome)]
    passed = sum(outcome["ok"] for outcome in outcomes)
    return [*lines, f"{passed} of {len(outcomes)} passed"]


def _section(outcome: Mapping[str, Any]) -> Iterator[str]:
    yield f"{'PASS' if outcome['ok'] else 'FAIL'} {outcome['role']} on {outcome['host']}"
    links = [(finding["ok"], f"{finding['link']}: {finding['detail']}") for finding in outcome["findings"]]
    if not outcome["ok"] and all(ok for ok, _text in links):
        links.append((False, outcome["msg"]))  # it failed before its first check
    for ok, text in links or [(True, "the inventory asks for nothing here, so there is nothing to check")]:
        first, *more = text.splitlines() or [""]
        yield f"  {'ok' if ok else 'BROKEN':7}{first}"
        yield from (f"{'':9}{line}" for line in more)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"verify_report": verify_report}
