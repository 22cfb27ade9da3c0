"""Follows the chain from the timer to a host that is as Git declares."""

from __future__ import annotations

import time

from .._common import process
from .._common.errors import RefusalError
from .._common.findings import Finding
from .._common.outcome import Outcome, verdict
from .._common.systemd import unit_state
from .layout import NAME, TIMER, Layout, load
from .settings import Settings
from .state import Run, Status, when

_GRACE_SECONDS = 60


def verify(layout: Layout) -> Outcome:
    settings = load(Settings, layout.settings)
    if not settings:
        raise RefusalError("This host is not set up to pull; run the playbook mlfleet.ops.gitops")
    timer = unit_state(TIMER)
    command = process.run(layout.launcher, "--help", check=False)
    links = {
        "timer": (
            (timer["ActiveState"], timer["UnitFileState"]) == ("active", "enabled"),
            f"{TIMER} is {timer['ActiveState']} and {timer['UnitFileState'] or 'missing'}",
        ),
        "environment": (command.returncode == 0, command.stderr.strip()[-300:] or f"{NAME} starts"),
        **judge(Status.read(layout), settings, time.time()),
    }
    findings = [Finding(link, ok, text) for link, (ok, text) in links.items()]
    return verdict("This host does not follow Git", findings)


def judge(status: Status, settings: Settings, now: float) -> dict[str, tuple[bool, str]]:
    links = {"pause": (not status.paused, f"paused {status.paused}" if status.paused else "not paused")}
    last = status.last_run
    if not last:
        return {**links, "last run": (False, f"none has ended yet; wait for the timer, or start one: {NAME} run")}
    if status.running:
        on_time = now < status.running.started + settings.timeout_seconds + _GRACE_SECONDS
        schedule = f"a run has been under way since {when(status.running.started)}"
    else:
        on_time = now < last.finished + settings.interval_seconds + settings.jitter_seconds + _GRACE_SECONDS
        schedule = f"the last run ended at {when(last.finished)}"
    return {
        **links,
        "schedule": (on_time, schedule),
        "last run": (last.result in ("unchanged", "changed"), _summary(last)),
        "metrics": (settings.metrics_file.exists(), f"each run writes {settings.metrics_file}"),
    }


def _summary(run: Run) -> str:
    tasks = run.failed_tasks if run.result == "failed" else run.changed_tasks
    details = [run.reason, *(f"{task['host']}: {task['task']}: {task['detail']}" for task in tasks)]
    return "; ".join(filter(None, [f"{run.result} at commit {run.commit[:12] or '(none)'}", *details]))
