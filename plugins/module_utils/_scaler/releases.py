"""The daemon's versions on a master, each in a Python environment of its own."""

from __future__ import annotations

import json
import platform
import shutil
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.findings import Finding
from .._common.outcome import verdict
from .._common.process import run

HOME = Path("/opt/slurm-scaler")
RELEASES = HOME / "releases"
_COMPLETE = "complete"


def target() -> dict[str, str]:
    """What the controller must know to bring the right wheels."""
    return {
        "python": platform.python_version(),
        "implementation": sys.implementation.name,
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
    }


def installed() -> list[str]:
    return sorted(marker.parent.name for marker in RELEASES.glob(f"*/{_COMPLETE}"))


def prune(keep: str) -> None:
    for path in RELEASES.glob("*"):
        if path.name != keep:
            shutil.rmtree(path)


@dataclass(frozen=True)
class Release:
    path: Path
    observe: bool = False

    @property
    def command(self) -> tuple[str, ...]:
        return (str(self.path / "bin" / "python"), "-I", "-m", "slurm_scaler", *["--observe"] * self.observe)

    @property
    def is_installed(self) -> bool:
        return (self.path / _COMPLETE).exists()

    def install(self, bundle: Path) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        # The bundle brings pip, which Debian leaves out of Python.
        run(sys.executable, "-m", "venv", "--without-pip", self.path)
        wheels = self.path / "wheels"
        with zipfile.ZipFile(bundle) as archive:
            archive.extractall(wheels)
        pip = (self.command[0], "-I", next(wheels.glob("pip-*.whl")) / "pip", "--isolated", "install")
        run(*pip, "--no-index", "--no-deps", "--no-compile", "--no-cache-dir", *sorted(wheels.glob("*.whl")))
        shutil.rmtree(wheels)
        # Compiles just what the daemon imports, which its sandbox would not let it do.
        run(self.command[0], "-I", "-c", "import slurm_scaler.cli, slurm_scaler.cloud.huawei, slurm_scaler.metrics")
        (self.path / _COMPLETE).touch()

    def ask(self, command: str, config: Path) -> dict[str, Any]:
        done = run(*self.command, command, "--config", config, "--json", check=False)
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
        except ValueError:
            raise RefusalError(f"scaler {command} crashed: {done.stderr.strip()[-2000:]}") from None
        return answer

    def require(
        self,
        command: str,
        config: Path,
        heading: str,
        tolerated: Callable[[dict[str, Any]], bool] = lambda _finding: False,
    ) -> dict[str, Any]:
        answer = self.ask(command, config)
        if "errors" in answer:
            raise RefusalError("\n".join([f"{heading}:", *answer["errors"]]))
        counted = [finding for finding in answer.get("findings", ()) if not tolerated(finding)]
        verdict(heading, [Finding(finding["link"], finding["ok"], finding["detail"]) for finding in counted])
        return answer
