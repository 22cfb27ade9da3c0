"""The records of the runs and of a pause. Their fields are fixed: a run reads what another version has written."""

from __future__ import annotations

import fcntl
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from .._common.errors import RefusalError
from .._common.records import load
from .layout import Layout
from .settings import Settings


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

    def __post_init__(self) -> None:
        """An error here means that the record is damaged."""
        for moment in (self.started, self.finished, self.last_success):
            format_time(moment)
        if any({"host", "task", "detail"} - task.keys() for task in self.changed_tasks + self.failed_tasks):
            raise ValueError("a task is not complete")


@dataclass(frozen=True)
class Pause:
    since: float
    by: str
    reason: str

    def __str__(self) -> str:
        return f"since {format_time(self.since)} by {self.by}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Status:
    last_run: Run | None
    running: Run | None
    paused: Pause | None

    @classmethod
    def read(cls, layout: Layout) -> Status:
        running = load(Run, layout.current_run) if is_running(layout) else None
        return cls(load(Run, layout.last_run), running, load(Pause, layout.pause))


def format_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(moment))


def require_settings(layout: Layout) -> Settings:
    if settings := load(Settings, layout.settings):
        return settings
    raise RefusalError("This host is not set up to pull from Git. Run the playbook mlfleet.ops.gitops on it.")


def is_running(layout: Layout) -> bool:
    try:
        with layout.lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def delete(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
