"""How logic answers a module, without knowing of Ansible."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ansible.module_utils.basic import AnsibleModule


class RefusalError(Exception):
    """Its message says what is wrong and how to mend it, and is shown without a traceback."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


@dataclass
class Outcome:
    changes: list[str] = field(default_factory=list)  # made, or in check mode due
    diffs: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def add_diff(self, subject: str, before: str, after: str) -> None:
        self.diffs.append({"before_header": subject, "after_header": subject, "before": before, "after": after})


def finish(module: AnsibleModule, work: Callable[[], Outcome]) -> NoReturn:
    try:
        outcome = work()
    except RefusalError as refusal:
        module.fail_json(msg=str(refusal), **refusal.details)
    except OSError as error:
        module.fail_json(msg=str(error))
    for warning in outcome.warnings:
        module.warn(warning)
    diff = {"diff": outcome.diffs} if module._diff and outcome.diffs else {}
    module.exit_json(changed=bool(outcome.changes), changes=outcome.changes, **diff, **outcome.details)
