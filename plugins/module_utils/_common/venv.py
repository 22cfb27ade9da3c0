"""Python virtual environments from pinned wheels. One that is in use is never changed: a new one is made beside it."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from .process import DOWNLOAD_SECONDS, Completed, run

_QUIET = ("--disable-pip-version-check", "--no-input", "--quiet")


def download_wheels(
    python: str | Path, requirements: Path, wheels: Path, *options: str, env: Mapping[str, str] | None = None
) -> Completed:
    """Each wheel's hash is checked here. The caller explains a failure, since it knows the user's variables."""
    pinned = ("--require-hashes", "--no-deps", "--only-binary=:all:", "--requirement", requirements)
    download = (python, "-m", "pip", "download", *_QUIET, *options, *pinned, "--dest", wheels)
    return run(*download, env=env, timeout=DOWNLOAD_SECONDS, check=False)


@dataclass(frozen=True)
class Environment:
    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def is_installed(self) -> bool:
        return (self.path / "complete").exists() and self.python.exists()

    def install(self, base_python: str, wheels: Path, pip: Path, imports: str) -> None:
        """`pip` is a path that Python can run, such as pip's folder in its wheel. Debian leaves pip out of Python."""
        shutil.rmtree(self.path, ignore_errors=True)
        run(base_python, "-m", "venv", "--without-pip", self.path)
        offline = ("--no-index", "--no-deps", "--no-compile", "--no-cache-dir", *map(str, wheels.glob("*.whl")))
        run(self.python, "-I", pip, "--isolated", "install", *_QUIET, *offline, timeout=DOWNLOAD_SECONDS)
        # This also compiles those modules, which a sandboxed service could not do itself.
        run(self.python, "-I", "-c", f"import {imports}")
        (self.path / "complete").touch()


def prune(folder: Path, keep: Collection[str]) -> None:
    for path in folder.glob("*"):
        if path.name not in keep:
            shutil.rmtree(path)
