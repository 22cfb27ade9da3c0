"""Only one scaler runs on a host. Between hosts, a lease in Slurm sees to it."""

from __future__ import annotations

import fcntl
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import ScalerError

_LOCK = "lock"
_ATTEMPTS = 5
_JAR_WATCH_SECONDS = 60


@contextmanager
def sole_scaler(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (state_dir / _LOCK).open("a+", encoding="ascii") as lock:
        # `scaler status` holds the lock for an instant in order to test it.
        for _attempt in range(_ATTEMPTS):
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        else:
            lock.seek(0)
            raise ScalerError(f"another scaler is running as process {lock.read().strip()}; stop it first")
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield


def is_running(state_dir: Path) -> bool:
    try:
        with (state_dir / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def running_jar(proc: Path = Path("/proc")) -> int | None:
    """The process ID of the Java scaler, which its manual starts as root."""
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):  # it may end while we look
            words = (process / "cmdline").read_bytes().split(b"\0")
            is_jar = words[0].endswith(b"java") and any(
                re.fullmatch(rb"(.*/)?scaler[^/]*\.jar", word) for word in words
            )
            if is_jar and process.stat().st_uid in (0, os.getuid()):
                return int(process.name)
    return None


class JarWatch:
    """Notices a jar that someone starts later. Reading all of /proc is not cheap, so it looks once a minute."""

    def __init__(self) -> None:
        self._looked_at = -math.inf
        self._pid: int | None = None

    def __call__(self) -> str | None:
        if time.monotonic() - self._looked_at >= _JAR_WATCH_SECONDS:
            self._looked_at, self._pid = time.monotonic(), running_jar()
        return f"the Java scaler (process {self._pid})" if self._pid else None
