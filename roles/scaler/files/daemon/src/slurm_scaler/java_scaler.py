"""Finds the Java scaler, which must not work on a cluster at the same time as this one."""

from __future__ import annotations

import math
import os
import re
import time
from contextlib import suppress
from pathlib import Path

_CHECK_SECONDS = 60


def running_jar(proc: Path = Path("/proc")) -> int | None:
    """The process ID of the Java scaler, which its manual starts as root. One in a container is another machine's."""
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):  # it may end while it is read
            words = (process / "cmdline").read_bytes().split(b"\0")
            is_jar = words[0].endswith(b"java") and any(
                re.fullmatch(rb"(.*/)?scaler[^/]*\.jar", word) for word in words
            )
            if is_jar and process.stat().st_uid in (0, os.getuid()) and _machine(process) == _machine(proc / "self"):
                return int(process.name)
    return None


def _machine(process: Path) -> tuple[int, list[list[bytes]]]:
    """The depth of the process's PID namespace, and the device and the folder that are mounted as its root.

    The links in `ns/` cannot be used: the service may not read them, and systemd gives it a mount namespace of its own.
    """
    pids = re.search(rb"^NSpid:(.*)", (process / "status").read_bytes(), re.MULTILINE)  # from Linux 4.1
    mounts = (line.split(b" ") for line in (process / "mountinfo").read_bytes().splitlines())
    return len(pids[1].split()) if pids else 1, [row[2:4] for row in mounts if row[4] == b"/"][-1:]


class JarWatch:
    """Notices a jar that someone starts later. Reading all of /proc is not cheap, so it checks once a minute."""

    def __init__(self) -> None:
        self._checked_at = -math.inf
        self._pid: int | None = None

    def __call__(self) -> str | None:
        if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
            self._checked_at, self._pid = time.monotonic(), running_jar()
        return f"the Java scaler (process {self._pid})" if self._pid else None
