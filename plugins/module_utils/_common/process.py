"""Runs a program, never without a time limit."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from pathlib import Path

from .errors import RefusalError

DEFAULT_SECONDS = 300
DOWNLOAD_SECONDS = 3600
_TIMED_OUT = 124  # as timeout(1) exits

Completed = subprocess.CompletedProcess[str]


def run(
    *command: str | Path,
    check: bool = True,
    timeout: float = DEFAULT_SECONDS,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Completed:
    """A program that passes its time limit is killed, and counts as one that failed."""
    try:
        done = subprocess.run(
            command,
            env=env,
            cwd=cwd,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except subprocess.TimeoutExpired:
        done = Completed(command, _TIMED_OUT, "", f"It was stopped, because it did not end in {timeout:g} seconds.")
    if check and done.returncode:
        raise RefusalError(f"{' '.join(map(str, command[:4]))} failed: {error_text(done)}")
    return done


def error_text(done: Completed) -> str:
    return (done.stderr or done.stdout).strip()[-2000:] or f"It ended with status {done.returncode}."
