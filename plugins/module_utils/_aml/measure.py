"""Steps up the callers of one deployment, and reads what they cost in CPU and memory. It changes nothing."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Optional

from .._common.declared import Declared
from .._common.errors import RefusalError, ServiceError
from .._common.outcome import Outcome
from . import capacity, estimate, load_check, metrics
from .arm import Arm
from .assets import Assets
from .documents import Json, at, compact, fingerprint, state_of, traffic_of
from .estimate import Step, Subject
from .load_check import LoadCheck
from .sizing import DEFAULT_RATE_LIMIT, Load, check_range

_BANDWIDTH_LIMIT = 5_000_000  # bytes a second, for all deployments of a managed endpoint
_POLLS_A_STEP = 6


@dataclass(frozen=True)
class Measurement(Declared):
    endpoint: str
    deployment: str
    request: Any = None
    request_file: Optional[str] = None
    content_type: str = "application/json"
    concurrent_clients: Optional[int] = None
    requests_per_second: Optional[float] = None
    server: Optional[Literal["azureml", "promptflow", "other"]] = None
    max_callers: int = 100
    step_seconds: float = 180  # so that two whole minutes of Azure Monitor lie in each step
    max_wait_seconds: float = 900
    allow_live_traffic: bool = False

    def __post_init__(self) -> None:
        check_range("max_callers", self.max_callers, 1, 500)
        check_range("step_seconds", self.step_seconds, 0.1, 1800)
        check_range("max_wait_seconds", self.max_wait_seconds, 0, 3600)
        self.check(1)
        if self.demand:
            Load(1, **self.demand)
        object.__setattr__(self, "endpoint", self.endpoint.lower())  # as Azure does
        object.__setattr__(self, "deployment", self.deployment.lower())

    @property
    def name(self) -> str:
        return f"{self.endpoint}/{self.deployment}"

    @property
    def demand(self) -> Json:
        return compact({"concurrent_clients": self.concurrent_clients, "requests_per_second": self.requests_per_second})

    def check(self, callers: int) -> LoadCheck:
        return LoadCheck(callers, self.request, self.request_file, self.content_type, requests=callers)


def run(arm: Arm, measurement: Measurement, say: Callable[[str], None], check_mode: bool = False) -> Outcome:
    """`say` shows progress. In check mode it only tells which steps it would take."""
    measurement.check(1).body()
    live = _read(arm, measurement)
    subject, shared = _subject(arm, measurement, live), _has_traffic(arm, measurement)
    if subject.platform.kind == "managed":  # a missing permission is better found now than after the last step
        metrics.usage(arm, measurement.endpoint, measurement.deployment, time.time() - 60, time.time())
    ladder = _ladder(subject, measurement.max_callers, shared)
    minutes = math.ceil(len(ladder) * measurement.step_seconds / 60)
    plan = f"{measurement.name}: steps of {', '.join(map(str, ladder))} callers, which take {minutes} minute(s)."
    if check_mode:
        return Outcome(details={"summary": [plan, "With --check, no request is sent."]})

    say(plan)
    steps, notes = _climb(arm, measurement, subject, live, ladder, say)
    if subject.platform.kind == "managed":
        steps = _with_usage(arm, measurement, steps, say)
    result = estimate.from_steps(subject, steps, measurement.demand)
    result.notes += notes
    summary = estimate.summary(subject, steps, result)
    details = {"load": result.load, "steps": [step.row() for step in steps], "summary": summary}
    return Outcome(warnings=result.warnings, details=details)


def _read(arm: Arm, measurement: Measurement) -> Json:
    live = arm.get(arm.workspace.path(measurement.endpoint, measurement.deployment))
    if live is None:
        raise RefusalError(
            f"The deployment {measurement.name} does not exist. Check its name, or first deploy it without traffic."
        )
    if state_of(live) != "Succeeded":
        raise RefusalError(f"{measurement.name} is in the state {state_of(live)}. Measure it when it has Succeeded.")
    return live


def _has_traffic(arm: Arm, measurement: Measurement) -> bool:
    endpoint = arm.call("GET", arm.workspace.path(measurement.endpoint))
    for key, kind in (("traffic", "live"), ("mirrorTraffic", "mirrored")):
        if share := traffic_of(endpoint, key).get(measurement.deployment):
            if measurement.allow_live_traffic:
                return True
            raise RefusalError(
                f"{measurement.name} has {share}% of the {kind} traffic, and test requests would compete with it. "
                "Measure a deployment of the same model without traffic, or set allow_live_traffic: true."
            )
    return False


def _subject(arm: Arm, measurement: Measurement, live: Json) -> Subject:
    properties, assets = live["properties"], Assets(arm)
    model, environment = (assets.properties_of(properties.get(key)) for key in ("model", "environmentId"))
    server = measurement.server or capacity.server_of(live, model, environment)
    if str(properties.get("endpointComputeType")).lower() == "kubernetes":
        platform = capacity.Platform("kubernetes", server, None)
    else:
        platform = capacity.Platform("managed", server, arm.machines.get(str(properties.get("instanceType")).lower()))
    return Subject(
        measurement.name,
        platform,
        at(live, "sku", "capacity") or at(properties, "scaleSettings", "minInstances") or 1,
        capacity.workers_of(live, server, platform.machine),
        capacity.processes_of(live, server, platform.machine),
        capacity.threads_of(live, server),
    )


def _ladder(subject: Subject, max_callers: int, shared: bool) -> list[int]:
    """No caller, then about twice as many each time: up to one for each worker, and last one waiting behind each."""
    ladder = [min(subject.all_workers, max_callers)]
    while ladder[0] > 1:
        ladder.insert(0, math.ceil(ladder[0] / 2))
    if subject.platform.kind == "kubernetes":  # it has no queue to rely on, and no CPU figure to compare with idle
        return ladder
    if not shared and max_callers > ladder[-1]:  # with live traffic, the places to wait are left to real callers
        ladder.append(min(2 * ladder[-1], max_callers))
    return [0, *ladder]


def _climb(
    arm: Arm, measurement: Measurement, subject: Subject, live: Json, ladder: list[int], say: Callable[[str], None]
) -> tuple[list[Step], list[str]]:
    """The steps that were taken, and the reason if they ended early."""
    endpoint, deployment, seconds = measurement.endpoint, measurement.deployment, measurement.step_seconds
    _require_answers(measurement, load_check.run(arm, endpoint, deployment, measurement.check(1)))  # it also warms up
    steps: list[Step] = []
    for number, callers in enumerate(ladder, 1):
        if steps and subject.platform.kind == "managed" and _nears_the_endpoints_limit(measurement, steps[-1], callers):
            return steps, [f"It stopped before {callers} callers, to leave half of the endpoint's limits to others."]
        start, report = time.time(), None
        if callers:
            _has_traffic(arm, measurement)  # a rollout may have moved some here
            start, report = time.time(), load_check.run(arm, endpoint, deployment, measurement.check(callers), seconds)
        else:
            time.sleep(seconds)
        if _identity(_read(arm, measurement)) != _identity(live):
            raise RefusalError(f"{measurement.name} was changed or scaled while it was measured. Measure it again.")
        steps.append(Step(callers, start, min(start + seconds, time.time()), report))
        say(f"{measurement.name}: step {number} of {len(ladder)}: {_figures(steps[-1])}")
        if report and not report.passed:
            if callers == 1:
                _require_answers(measurement, report)
            return steps, [f"It stopped at {callers} callers. {' '.join(report.problems())}"]
    return steps, []


def _require_answers(measurement: Measurement, report: load_check.Report) -> None:
    if not report.passed:
        raise RefusalError(f"{measurement.name} cannot be measured, as it fails with one caller.\n{report.text()}")


def _nears_the_endpoints_limit(measurement: Measurement, last: Step, callers: int) -> bool:
    """The other deployments share these limits, and may have live traffic."""
    rate = last.throughput * callers / max(last.callers, 1)
    return rate > DEFAULT_RATE_LIMIT / 2 or rate * len(measurement.check(1).body()) > _BANDWIDTH_LIMIT / 2


def _identity(live: Json) -> str:
    keys = ("model", "environmentId", "codeConfiguration", "environmentVariables", "requestSettings")
    return fingerprint(at(live, "sku", "capacity"), *(at(live, "properties", key) for key in keys))


def _figures(step: Step) -> str:
    if not step.served:
        return f"{step.callers} callers, none served" if step.callers else "idle"
    return f"{step.callers} caller(s), {step.throughput:.1f} requests a second, p95 {step.p95_seconds:g} s"


def _with_usage(arm: Arm, measurement: Measurement, steps: list[Step], say: Callable[[str], None]) -> list[Step]:
    start, end = steps[0].start, steps[-1].end
    deadline = time.monotonic() + measurement.max_wait_seconds
    minutes: list[metrics.UsageMinute] = []
    while True:
        try:
            minutes = metrics.usage(arm, measurement.endpoint, measurement.deployment, start, end)
        except ServiceError as error:  # one bad answer must not cost the whole measurement
            say(f"{measurement.name}: {error}")
        left = deadline - time.monotonic()
        if left <= 0 or (minutes and minutes[-1].end >= end):
            break
        say(f"{measurement.name}: waiting for CPU and memory from Azure Monitor, for up to {left:.0f} s more")
        time.sleep(min(measurement.step_seconds / _POLLS_A_STEP, left))

    def completed(step: Step) -> Step:
        whole = [minute for minute in minutes if step.start <= minute.start and minute.end <= step.end]
        cpu, memory = tuple(item.cpu_percent for item in whole), tuple(item.memory_percent for item in whole)
        return dataclasses.replace(step, cpu_percent=cpu, memory_percent=memory)

    return [completed(step) for step in steps]
