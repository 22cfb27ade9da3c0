"""How logic answers a module, without knowing of Ansible."""

from __future__ import annotations

import importlib.util
import re
import shlex
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ansible.module_utils.basic import AnsibleModule

# What to install for each module whose name alone will not do. Versions are as in requirements.txt.
PACKAGES = {
    "azure": ["azure-ai-ml>=1.35,<2", "azure-identity>=1.19"],
    "ClusterShell": ["clustershell>=1.9"],
    "grafana_client": ["grafana-client>=5"],
    "grafana_foundation_sdk": ["grafana-foundation-sdk==0.0.21"],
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
        top = module.partition(".")[0]
        mend = _how_to_install(PACKAGES.get(top, [top]))
        raise MissingLibraryError(f"The Python library {module} is missing from {sys.executable}; {mend}") from None


def _how_to_install(packages: list[str]) -> str:
    python, wanted = shlex.quote(sys.executable), shlex.join(packages)
    if sys.prefix == sys.base_prefix and Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists():
        return (
            "pip may not change the system's Python, so run Ansible from the environment that this makes: "
            f"{python} -m venv ~/mlfleet-venv && ~/mlfleet-venv/bin/pip install ansible-core {wanted}"
        )
    bring_pip = "" if importlib.util.find_spec("pip") else f"{python} -m ensurepip && "  # uv leaves it out
    return f"install it with: {bring_pip}{python} -m pip install {wanted}"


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
