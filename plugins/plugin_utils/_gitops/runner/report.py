"""The record of the runs, for a person and for Prometheus."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from ....module_utils._gitops.layout import NAME
from ....module_utils._gitops.settings import Settings
from ....module_utils._gitops.state import RESULTS, Pause, Run, Status, when

_MOST_TASK_SERIES = 50


def status_text(status: Status, settings: Settings) -> str:
    rows = [("Follows", f"{settings.ref} of {settings.repository}" + ", only reporting" * (settings.mode == "report"))]
    if status.paused:
        rows.append(("Paused", f"{status.paused}\nTo go on: {NAME} resume"))
    if status.running:
        rows.append(("Running", f"since {when(status.running.started)}"))
    return _table([*rows, *(_rows(status.last_run) if status.last_run else [("Result", "no run has ended yet")])])


def run_text(run: Run) -> str:
    return _table(list(_rows(run)))


def _rows(run: Run) -> Iterator[tuple[str, str]]:
    yield "Result", f"{run.result}\n{run.reason}".strip()
    yield "Time", f"{when(run.started)}, for {run.finished - run.started:.0f} s"
    yield "Commit", f"{run.commit[:12]} {run.subject}" if run.commit else "none was fetched"
    if run.hosts:
        yield "Hosts", ", ".join(run.hosts)
    changed = "Drifted" if run.result == "drifted" else "Changed"
    for heading, tasks in ((changed, run.changed_tasks), ("Failed", run.failed_tasks)):
        for task in tasks:
            yield heading, f"{task['host']}: {task['task']}\n{textwrap.indent(task['detail'], '  ')}".strip()
    if run.result == "failed" and run.last_success:
        yield "Last good", f"{run.last_success_commit[:12]} at {when(run.last_success)}"


def _table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"{heading:<11}{textwrap.indent(text, ' ' * 11).lstrip()}" for heading, text in rows)


def metrics(run: Run | None, paused: Pause | None, settings: Settings) -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"gitops_{name}", meaning, labels, registry=registry)

    gauge("paused", "1 while an operator has paused the pulls").set(bool(paused))
    if run:
        info = gauge("last_run_info", "What the last run pulled", "commit", "ref", "mode")
        info.labels(run.commit, settings.ref, settings.mode).set(1)
        result = gauge("last_run_result", "1 for how the last run ended", "result")
        for name in RESULTS:
            result.labels(name).set(name == run.result)
        gauge("last_run_timestamp_seconds", "When the last run ended").set(run.finished)
        gauge("last_run_duration_seconds", "How long the last run took").set(run.finished - run.started)
        gauge("last_success_timestamp_seconds", "When a run last ended without failing, or 0").set(run.last_success)
        gauge("last_run_changed_tasks", "Tasks that changed something, or would have").set(len(run.changed_tasks))
        tasks = gauge("last_run_changed_task_info", "Each of the first such tasks", "host", "task")
        for task in run.changed_tasks[:_MOST_TASK_SERIES]:
            tasks.labels(task["host"], task["task"]).set(1)
    return generate_latest(registry)
