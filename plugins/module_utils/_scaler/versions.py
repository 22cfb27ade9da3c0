"""The daemon's versions on a master, each in its own virtual environment."""

from __future__ import annotations

import json
import platform
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.findings import Finding
from .._common.process import error_text, run
from .._common.venv import Environment

HOME = Path("/opt/slurm-scaler")
VERSIONS = HOME / "releases"
_DAEMON_MODULES = "slurm_scaler.cli, slurm_scaler.cloud.huawei, slurm_scaler.metrics"
_COMMAND_SECONDS = 1800  # `scaler release` waits for the cloud to finish removing servers


def host_platform() -> dict[str, str]:
    """What the controller needs to know to choose the wheels."""
    return {
        "python": platform.python_version(),
        "implementation": sys.implementation.name,
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
    }


def installed_ids() -> list[str]:
    return sorted(path.name for path in VERSIONS.glob("*") if Environment(path).is_installed)


def as_findings(findings: Iterable[Mapping[str, Any]]) -> list[Finding]:
    return [Finding(finding["link"], finding["ok"], finding["detail"]) for finding in findings]


@dataclass(frozen=True)
class Version(Environment):
    observe: bool = False

    @property
    def command(self) -> tuple[str, ...]:
        command = (str(self.python), "-I", "-m", "slurm_scaler")
        return (*command, "--observe") if self.observe else command

    def install_bundle(self, bundle: Path | None) -> None:
        if bundle is None:
            raise RefusalError(f"{self.path} was deleted while the role was running. Run the role again.")
        with tempfile.TemporaryDirectory() as wheels, zipfile.ZipFile(bundle) as archive:
            archive.extractall(wheels)
            self.install(sys.executable, Path(wheels), next(Path(wheels).glob("pip-*.whl")) / "pip", _DAEMON_MODULES)

    def ask(self, command: str, config: Path) -> dict[str, Any]:
        """The JSON output of `scaler COMMAND`, even if it reports errors."""
        done = run(*self.command, command, "--config", config, "--json", check=False, timeout=_COMMAND_SECONDS)
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
        except ValueError:
            raise RefusalError(f"The command `scaler {command}` crashed:\n{error_text(done)}") from None
        return answer

    def require(self, command: str, config: Path, heading: str) -> dict[str, Any]:
        """Like `ask`, but errors are raised under `heading`."""
        answer = self.ask(command, config)
        if "errors" in answer:
            raise RefusalError("\n".join([f"{heading}:", *answer["errors"]]))
        return answer
