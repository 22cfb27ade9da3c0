"""How logic answers a module, without knowing of Ansible."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ansible.module_utils.basic import AnsibleModule

# The package for each module whose name differs from it.
_PACKAGES = {
    "azure": "azure-ai-ml azure-identity",
    "ClusterShell": "clustershell",
    "grafana_client": "grafana-client",
    "grafana_foundation_sdk": "grafana-foundation-sdk==0.0.21",
}


class RefusalError(Exception):
    """Its message says what is wrong and how to mend it, and is shown without a traceback."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class MissingLibraryError(RefusalError):
    """A fault of the environment, and not of what the user declared."""


@dataclass
class Outcome:
    changes: list[str] = field(default_factory=list)  # made, or in check mode due
    diffs: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def add_diff(self, subject: str, before: str, after: str) -> None:
        self.diffs.append({"before_header": subject, "after_header": subject, "before": before, "after": after})


def verdict(heading: str, findings: list[dict[str, Any]]) -> Outcome:
    """The end of a `verify`. Each finding has a `link`, whether it is `ok`, and a `detail`."""
    if broken := [f"{finding['link']}: {finding['detail']}" for finding in findings if not finding["ok"]]:
        raise RefusalError("\n".join([f"{heading}:", *broken]), findings=findings)
    return Outcome(details={"findings": findings})


@contextmanager
def naming_missing_libraries() -> Iterator[None]:
    """SDKs are imported late, so that a missing one fails only the role that needs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = error.name or ""
        package = _PACKAGES.get(module.partition(".")[0], module.partition(".")[0])
        command = shlex.join([sys.executable, "-m", "pip", "install", *package.split()])
        raise MissingLibraryError(f"The Python library {module} is missing; install it with: {command}") from None


def check_plain_url(setting: str, url: str) -> None:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/[^@\s]*)?", url):
        raise RefusalError(f"{setting} must start with http:// or https:// and a host, and hold no user or password")


def require_plain_url(module: AnsibleModule, setting: str, url: str) -> None:
    try:
        check_plain_url(setting, url)
    except RefusalError:
        module.no_log_values.add(url)  # it may hold a password, and -vvv shows a module's arguments
        raise


def finish(module: AnsibleModule, work: Callable[[], Outcome]) -> NoReturn:
    try:
        with naming_missing_libraries():
            outcome = work()
    except RefusalError as refusal:
        module.fail_json(msg=str(refusal), **refusal.details)
    except OSError as error:
        module.fail_json(msg=str(error))
    for warning in outcome.warnings:
        module.warn(warning)
    diff = {"diff": outcome.diffs} if module._diff and outcome.diffs else {}
    module.exit_json(changed=bool(outcome.changes), changes=outcome.changes, **diff, **outcome.details)
