"""Checks that a workspace serves what is declared. It changes nothing."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from .._common.errors import RefusalError, ServiceError
from .._common.findings import Finding
from .._common.outcome import Outcome, verdict
from . import load_check, metrics, planner, reader
from .arm import Arm
from .assets import Assets
from .declared import Endpoint
from .documents import FAILED, Json, at, state_of, traffic_of
from .snapshot import Snapshot

_HOUR = 3600
_UPDATE_SECONDS = 1200  # Azure records when an update began, and the old instances answer until it ends
_SIZED_SHARE = 0.001  # of its requests, a deployment that is sized for a rate may refuse this much
_BROKEN_SHARE = 0.01


def verify(endpoints: list[Endpoint], arm: Arm, refusals: Sequence[str] = (), site: str = "") -> Outcome:
    """`refusals` say why other endpoints of the inventory are not valid."""
    findings = [Finding("workspace", True, f"signed in to {arm.workspace.name}")]
    findings += [Finding("inventory", False, refusal) for refusal in refusals]
    warnings: list[str] = []
    assets = Assets(arm)
    for endpoint in endpoints:
        try:
            for finding in _check_endpoint(arm, reader.read(arm, assets, endpoint, wait=False, site=site), warnings):
                findings.append(finding)
        except (RefusalError, OSError) as error:  # the other endpoints are still checked
            findings.append(Finding(endpoint.name, False, str(error)))
    outcome = verdict("These checks of Azure ML failed", findings)
    return dataclasses.replace(outcome, warnings=list(dict.fromkeys(warnings)))


def _check_endpoint(arm: Arm, snapshot: Snapshot, warnings: list[str]) -> Iterator[Finding]:
    endpoint, plan = snapshot.declared, planner.plan(snapshot)
    warnings += plan.warnings
    problems = reader.busy(snapshot) or _failed_deployments(arm, snapshot)
    if plan.steps and not problems:
        steps = "; ".join(step.describe(endpoint.name) for step in plan.steps)
        problems = [f"Azure does not match the inventory. Run the role, which will {steps}."]
    yield _finding(endpoint.name, [*problems, *plan.problems], "matches the inventory")
    if endpoint.state == "absent" or not snapshot.live:
        return
    if not problems:
        yield from _check_serving(arm, snapshot, warnings)
    if not at(snapshot.live, "properties", "compute"):  # Azure Monitor has no metrics of a Kubernetes endpoint
        try:
            yield _check_last_hour(arm, snapshot, warnings)
        except ServiceError as error:
            warnings.append(f"The last hour's HTTP 429s were not counted. {error}")


def _finding(link: str, problems: list[str], if_ok: str) -> Finding:
    return Finding(link, not problems, " ".join(problems) or if_ok)


def _failed_deployments(arm: Arm, snapshot: Snapshot) -> list[str]:
    relevant = {*traffic_of(snapshot.live), *(item.declared.name for item in snapshot.resolved)}
    failed = {name: live for name, live in snapshot.deployments.items() if state_of(live) in FAILED}
    return [arm.describe_failure(name, live) for name, live in failed.items() if name in relevant]


def _check_serving(arm: Arm, snapshot: Snapshot, warnings: list[str]) -> Iterator[Finding]:
    endpoint, traffic = snapshot.declared.name, traffic_of(snapshot.live)
    problems = [] if traffic else ["No deployment has traffic, so callers get HTTP 404. Set `traffic` on the endpoint."]
    yield _finding(f"{endpoint} traffic", problems, f"goes to {', '.join(traffic)}")
    for deployment in (item.declared for item in snapshot.resolved):
        name = f"{endpoint}/{deployment.name}"
        if deployment.gate:
            once = dataclasses.replace(deployment.gate, callers=1, requests=1, max_failures=0, max_p95_seconds=None)
            problems = load_check.run(arm, endpoint, deployment.name, once).problems()
            yield _finding(f"{name} scoring", problems, "scores its sample request")
        else:
            warnings.append(f"No test request was sent to {name}. To send one, set gate.request in that deployment.")


def _check_last_hour(arm: Arm, snapshot: Snapshot, warnings: list[str]) -> Finding:
    """It reports every 429, but fails only for those that a deployment with traffic gave in its present state."""
    endpoint, now = snapshot.declared.name, time.time()
    link = f"{endpoint} last hour"
    counts = metrics.by_status(metrics.requests(arm, endpoint, None, now - _HOUR, now))
    if not counts:
        return Finding(link, True, "Azure Monitor has no data: no requests came, or they came in the last few minutes")
    report = _refused(counts) + "".join(f", {counts[code]} got HTTP {code}" for code in (408, 424) if counts[code])
    if _share_refused(counts) > _SIZED_SHARE:
        warnings.append(f"{endpoint}: In the last hour, {_refused(counts)}.")
    problems = []
    for name in traffic_of(snapshot.live) if counts[429] else ():
        since = _last_change(snapshot.deployments.get(name)) + _UPDATE_SECONDS
        minutes = metrics.requests(arm, endpoint, name, now - _HOUR, now)
        own = metrics.by_status(minute for minute in minutes if minute.start >= since)
        if _share_refused(own) > _BROKEN_SHARE:
            problems.append(f"{name} is overloaded: {_refused(own)}. Raise its `load`, and run the role.")
    return Finding(link, not problems, " ".join([f"{report}.", *problems]) if problems else report)


def _last_change(deployment: Json | None) -> float:
    import isodate

    moment = at(deployment, "systemData", "lastModifiedAt")
    return float(isodate.parse_datetime(moment).timestamp()) if moment else 0


def _share_refused(counts: Counter[int]) -> float:
    return counts[429] / (sum(counts.values()) or 1)


def _refused(counts: Counter[int]) -> str:
    return f"{counts[429]} of {sum(counts.values())} requests got HTTP 429 ({_share_refused(counts):.1%})"
