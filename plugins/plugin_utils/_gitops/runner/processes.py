"""Ends a run that hangs or is stopped, but not the containers that it has started."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ....module_utils._common.errors import RefusalError

_SIGNALS = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_GRACE_SECONDS = 20


@contextmanager
def ended_after(seconds: int) -> Iterator[None]:
    def end(number: int, _frame: object) -> None:
        _ignore_signals()
        _end_descendants()
        if number == signal.SIGALRM:
            raise RefusalError(f"The run was ended after {seconds} seconds, which is gitops_timeout_seconds.")
        raise RefusalError("The run was stopped.")

    for number in _SIGNALS:
        signal.signal(number, end)
    signal.alarm(seconds)
    try:
        yield
    finally:
        _ignore_signals()  # all that is left is to write the record


def _ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _end_descendants() -> None:
    """By ancestry. Ansible's workers leave the process group, and a container's monitor stays in the cgroup."""
    doomed: set[int] = set()
    for number in (signal.SIGTERM, signal.SIGKILL):
        signalled: set[int] = set()
        deadline = time.monotonic() + _GRACE_SECONDS
        while (doomed := _with_descendants(doomed | {os.getpid()}) - {os.getpid()}) and time.monotonic() < deadline:
            for pid in doomed - signalled:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            signalled |= doomed
            time.sleep(0.1)


def _with_descendants(pids: set[int]) -> set[int]:
    """Only those that are alive."""
    parents = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            state, parent = Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(entry)] = int(parent)
    family = pids & parents.keys()
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family
