"""SDKs are imported late, so that a missing one fails only the role that needs it, and says how to install it."""

from __future__ import annotations

import importlib.util
import shlex
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import RefusalError

# What to install, where that is not simply the module's name. Versions are as in requirements.txt.
PACKAGES = {
    "azure": ["azure-ai-ml>=1.35,<2", "azure-identity>=1.19"],
    "ClusterShell": ["clustershell>=1.9"],
    "grafana_client": ["grafana-client>=5"],
    "grafana_foundation_sdk": ["grafana-foundation-sdk==0.0.21"],
}


class MissingLibraryError(RefusalError):
    """A fault of the environment, and not of what the user declared."""


@contextmanager
def naming_missing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        module = error.name or ""
        top = module.partition(".")[0]
        fix = _how_to_install(PACKAGES.get(top, [top]))
        raise MissingLibraryError(f"The Python library {module} is missing from {sys.executable}; {fix}") from None


def _how_to_install(packages: list[str]) -> str:
    python, wanted = shlex.quote(sys.executable), shlex.join(packages)
    if sys.prefix == sys.base_prefix and Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists():
        return (
            "pip may not change the system's Python. Make an environment with this command, and run Ansible from it: "
            f"{python} -m venv ~/mlfleet-venv && ~/mlfleet-venv/bin/pip install ansible-core {wanted}"
        )
    install_pip = "" if importlib.util.find_spec("pip") else f"{python} -m ensurepip && "  # uv leaves pip out
    return f"install it with: {install_pip}{python} -m pip install {wanted}"
