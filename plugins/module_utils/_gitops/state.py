"""The record of the runs, the pause, and the lock that keeps runs apart."""

from __future__ import annotations

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .layout import Layout, load

RESULTS = ("unchanged", "changed", "drifted", "failed")


@dataclass
class Run:
    started: float
    pid: int = 0
    finished: float = 0
    result: str = "failed"
    reason: str = ""
    commit: str = ""
    subject: str = ""
    hosts: list[str] = field(default_factory=list)
    changed_tasks: list[dict[str, str]] = field(default_factory=list)  # each with host, task and detail
    failed_tasks: list[dict[str, str]] = field(default_factory=list)
    last_success: float = 0  # of this run or an earlier one
    last_success_commit: str = ""


@dataclass(frozen=True)
class Pause:
    since: float
    by: str
    reason: str

    def __str__(self) -> str:
        return f"since {when(self.since)}, by {self.by}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Status:
    last_run: Run | None
    running: Run | None
    paused: Pause | None

    @classmethod
    def read(cls, layout: Layout) -> Status:
        running = load(Run, layout.current_run) if is_running(layout) else None
        return cls(load(Run, layout.last_run), running, load(Pause, layout.pause))


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(moment))


@contextmanager
def run_lock(layout: Layout) -> Iterator[int | None]:
    """Yields the lock's descriptor, or None if a run has it."""
    layout.state.mkdir(mode=0o755, parents=True, exist_ok=True)
    layout.lock.touch(mode=0o600)  # whoever can open it can hold up every run
    with layout.lock.open() as lock:
        # Asked more than once, since `is_running` holds it for an instant.
        yield lock.fileno() if any(_take(lock.fileno(), fcntl.LOCK_EX, after=pause) for pause in (0, 0.2, 1)) else None


def is_running(layout: Layout) -> bool:
    try:
        with layout.lock.open() as lock:
            return not _take(lock.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _take(descriptor: int, kind: int, after: float = 0) -> bool:
    time.sleep(after)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remove_what_a_run_needs(layout: Layout) -> None:
    """The last step of `state: absent`. A run that is under way takes it itself, when it ends."""
    layout.service.unlink(missing_ok=True)
    for folder in (layout.home, layout.state):
        shutil.rmtree(folder, ignore_errors=True)
