"""Works out a `load` from the steps of a measurement. Where the steps leave doubt, it gives fewer workers."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from statistics import fmean

from .._common.declared import parse
from .._common.errors import RefusalError
from . import sizing
from .capacity import Platform
from .documents import Json
from .load_check import Report

_LEAST_GAIN = 1.15  # in throughput, for a step to show that more callers helped. Each has 1.5 to 2 times the callers
_BUSY_PERCENT = 70
_LEAST_CPU_FRACTION = 0.01  # below this, a percentage of a whole instance is noise
_ONE_THREAD = 1.15  # a model that computes in one thread, together with the server's own work


@dataclass(frozen=True)
class Subject:
    """The deployment, as it was while it was measured."""

    name: str
    platform: Platform
    instances: int
    workers: int  # on each instance
    processes: int
    threads: int = 1

    @property
    def all_workers(self) -> int:
        return self.workers * self.instances


@dataclass(frozen=True)
class Step:
    callers: int
    start: float
    end: float
    report: Report | None = None  # None for the idle step
    # For each whole minute of the step that Azure Monitor has.
    cpu_percent: tuple[float, ...] = ()
    memory_percent: tuple[float, ...] = ()

    @property
    def served(self) -> list[float]:
        return self.report.served if self.report else []

    @property
    def throughput(self) -> float:
        return len(self.served) / self.report.seconds if self.report else 0

    @property
    def p95_seconds(self) -> float | None:
        return self.report.percentile(0.95) if self.report else None

    @property
    def cpu(self) -> float | None:
        """A minute's figure may lag behind the step. So the idle step counts with its lowest, others their highest."""
        return (max if self.callers else min)(self.cpu_percent, default=None)

    def row(self) -> Json:
        return {
            "callers": self.callers,
            "requests_per_second": round(self.throughput, 2),
            "p95_seconds": self.p95_seconds,
            "failed": len(self.report.answers) - len(self.served) + self.report.wrong if self.report else 0,
            "cpu_percent": self.cpu,
            "memory_percent": max(self.memory_percent, default=None),
        }


@dataclass
class Estimate:
    load: Json
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def from_steps(subject: Subject, steps: list[Step], demand: Json) -> Estimate:
    """`demand` is the user's callers or rate, if any. At least the step with one caller has passed."""
    passed = [step for step in steps if step.report and step.report.passed]
    unqueued = [step for step in passed if step.callers <= subject.all_workers]
    # The times are those of the busiest step that still gained, since requests slow each other down.
    best = unqueued[0]
    for step in unqueued[1:]:
        if step.throughput >= _LEAST_GAIN * best.throughput:
            best = step
    times = {
        "seconds_per_request": _rounded(fmean(best.served)),
        "p95_seconds_per_request": _rounded(best.p95_seconds or 0),
    }
    estimate = Estimate({**times, **(demand or {"concurrent_clients": passed[-1].callers})})
    if not demand:
        estimate.notes.append("Replace concurrent_clients with your own peak, or with requests_per_second.")

    proven = math.ceil(best.callers / subject.instances)
    if reason := _why_not_from_usage(subject, best, estimate.warnings):
        estimate.load["workers_per_instance"] = proven
        estimate.notes.append(f"{reason} So the load has the {proven} worker(s) that were seen to work.")
        return estimate
    _add_usage(estimate, subject, steps, best)
    if best is not unqueued[-1] and (best.cpu or 0) < _BUSY_PERCENT:
        estimate.load["workers_per_instance"] = proven
        estimate.notes.append(
            f"More than {best.callers} caller(s) added no throughput, although workers and CPU were free. "
            "If the model waits for a service that is at its limit, more instances will not help either."
        )
    return estimate


def summary(subject: Subject, steps: list[Step], estimate: Estimate) -> list[str]:
    keys = ", ".join(f"{key}: {json.dumps(value)}" for key, value in estimate.load.items())
    return [
        f"{subject.name}, with {subject.instances} instance(s) of {subject.workers} worker(s):",
        *_table(steps),
        "",
        f"load: {{{keys}}}",
        "",
        *_outlook(subject, estimate.load),
        *estimate.notes,
    ]


def _why_not_from_usage(subject: Subject, best: Step, warnings: list[str]) -> str | None:
    platform = subject.platform
    if platform.kind == "kubernetes":
        return "Azure Monitor has no CPU or memory figures for a Kubernetes deployment."
    if platform.server == "other":
        return "The role cannot set the workers of this container's server."
    if platform.machine is None:
        return "These credentials cannot read the cores and memory of the instance's size."
    if platform.machine.gpus:
        return "Only a trial shows how many copies of the model fit on a GPU."
    if best.cpu is None:
        warnings.append(
            f"Azure Monitor gave no CPU and memory for the step with {best.callers} caller(s). Measure again. "
            "Each step must cover a whole minute, so keep step_seconds at 120 or more, or raise max_wait_seconds."
        )
        return "CPU and memory are not known."
    return None


def _add_usage(estimate: Estimate, subject: Subject, steps: list[Step], best: Step) -> None:
    machine = subject.platform.machine
    if machine is None or best.cpu is None:
        return
    idle = next((step.cpu for step in steps if not step.callers), None) or 0
    fraction = (best.cpu - idle) / 100 * machine.cores * subject.instances / best.callers
    fraction = 1 if 1 < fraction <= _ONE_THREAD else max(fraction, _LEAST_CPU_FRACTION)

    # A worker that never got a request may not have loaded its model yet. All that the instance uses is charged to
    # the others, since the system's own part cannot be told from theirs.
    reached = max(step.callers for step in steps if step.memory_percent) / subject.instances / subject.threads
    copies = min(subject.processes, math.ceil(reached))
    used_mib = max(percent for step in steps for percent in step.memory_percent) / 100 * machine.memory_gib * 1024
    model_mib = max(1, math.ceil(used_mib / copies - sizing.WORKER_MIB))
    estimate.load.update(cpu_fraction=_rounded(fraction, 2), model_memory_mib=model_mib)

    if machine.usable_mib / (sizing.WORKER_MIB + model_mib) < math.floor(machine.cores / fraction):
        estimate.notes.append(
            "Memory limits the workers, and model_memory_mib includes a part of the system's own. If the load gives "
            "more workers than the deployment has now, apply it and measure again: more may fit."
        )


def _outlook(subject: Subject, values: Json) -> list[str]:
    platform = subject.platform
    try:
        load = parse(sizing.Load, values, "load")
        most = load.workers_per_instance or 1
        if platform.machine:
            most = sizing.room_on(platform.machine, load, platform.server == "promptflow", subject.threads).workers
        sized = sizing.predict(load, *sizing.fewest(load, most, platform.timeout_kind), platform.timeout_kind)
    except RefusalError as refusal:
        return [f"The role would refuse this load. {refusal}"]
    return [
        f"It needs {sized.instances} instance(s) of {sized.workers} worker(s), which should serve "
        f"{_rounded(sized.requests_per_second):g} requests a second, 95% within {_rounded(sized.p95_seconds):g} s."
    ]


def _table(steps: list[Step]) -> list[str]:
    columns = {
        "callers": ("callers", "{}"),
        "served/s": ("requests_per_second", "{:.1f}"),
        "p95": ("p95_seconds", "{:.3f} s"),
        "failed": ("failed", "{}"),
        "CPU": ("cpu_percent", "{:.0f}%"),
        "memory": ("memory_percent", "{:.0f}%"),
    }
    rows = [step.row() for step in steps]
    cells = [["-" if row[key] is None else form.format(row[key]) for key, form in columns.values()] for row in rows]
    return ["".join(f"{cell:>10}" for cell in line) for line in (columns, *cells)]


def _rounded(value: float, digits: int = 3) -> float:
    return max(float(f"{value:.{digits}g}"), 0.001)
