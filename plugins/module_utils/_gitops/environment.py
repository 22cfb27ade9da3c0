"""The pinned Python environment in which a host pulls. One that is in use is never changed: a new one is made."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._common.errors import RefusalError
from .._common.process import run
from .layout import Layout

_PYTHONS = ("python3", "python3.11", "python3.12", "python3.13", "python3.14")
_DESCRIBE = "import os, sys; print(os.path.realpath(sys.executable), *sys.version_info[:2], sep='\\n')"
_PIP = ("-I", "-m", "pip", "--disable-pip-version-check", "--no-cache-dir", "--no-input", "--quiet")
_PINNED = ("--require-hashes", "--no-deps", "--only-binary=:all:", "--requirement")


def find_python(named: str, path: str) -> str:
    """Returns the real path, which differs for each minor version."""
    for command in filter(None, (shutil.which(name, path=path) for name in ([named] if named else _PYTHONS))):
        answer = run(command, "-c", _DESCRIBE, check=False).stdout.splitlines()
        if len(answer) == 3 and (int(answer[1]), int(answer[2])) >= (3, 11):
            return answer[0]
    problem = f"gitops_python is {named!r}, which is not that" if named else "this host has none"
    raise RefusalError(
        f"A host that pulls needs Python 3.11 or later, and {problem}; install one beside the system's, "
        "such as the package python3.11, and name it in gitops_python if it is not on the PATH"
    )


def wheel_source(wheel_dir: str) -> dict[str, str]:
    """As variables, which also reach the pip that gathers the scaler's wheels."""
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": Path(wheel_dir).as_uri()} if wheel_dir else {}


@dataclass(frozen=True)
class Environment:
    path: Path
    base_python: str
    requirements: Path

    @classmethod
    def of(cls, layout: Layout, base_python: str, requirements: Path) -> Environment:
        name = hashlib.sha256(base_python.encode() + b"\0" + requirements.read_bytes()).hexdigest()[:16]
        return cls(layout.environments / name, base_python, requirements)

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def is_installed(self) -> bool:
        return (self.path / "complete").exists() and self.python.exists()

    def gather(self, scratch: Path, variables: Mapping[str, str]) -> None:
        """Brings pip and every wheel to the scratch folder, which shows that the host can have them."""
        if run(self.base_python, "-m", "venv", scratch / "pip", check=False).returncode:
            raise RefusalError(
                f"{self.base_python} cannot make a virtual environment; on Debian and Ubuntu, install python3-venv"
            )
        download = ("download", "--retries=2", "--dest", scratch / "wheels", *_PINNED, self.requirements)
        if failure := _pip(scratch, variables, *download):
            raise RefusalError(
                "This host could not get the pinned Python packages. It needs a package index (PIP_INDEX_URL in "
                f"gitops_environment), or a folder with every wheel (gitops_wheel_dir).\n{failure}"
            )

    def install(self, scratch: Path) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        run(self.base_python, "-m", "venv", "--without-pip", self.path)
        source = ("--no-index", "--find-links", scratch / "wheels", "--no-compile")
        if failure := _pip(
            scratch, {}, "--isolated", "--python", self.python, "install", *source, *_PINNED, self.requirements
        ):
            shutil.rmtree(self.path)
            raise RefusalError(f"The pinned Python packages could not be installed in {self.path}.\n{failure}")
        run(self.python, "-I", "-c", "import ansible.release, prometheus_client")
        (self.path / "complete").touch()


def _pip(scratch: Path, variables: Mapping[str, str], *arguments: str | Path) -> str:
    """Returns why it failed."""
    done = subprocess.run(
        [scratch / "pip/bin/python", *_PIP, *arguments],
        env={**variables, "TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    return (done.stderr.strip()[-1500:] or f"pip ended with status {done.returncode}") if done.returncode else ""
