"""Checks that a workspace serves what is declared. It changes nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from .._common.findings import Finding
from .._common.outcome import Outcome, verdict
from . import load_check, planner, reader
from .arm import Arm
from .assets import Assets
from .declared import Endpoint
from .documents import FAILED, state_of, traffic_of
from .planner import Snapshot


def verify(endpoints: list[Endpoint], arm: Arm) -> Outcome:
    findings = [Finding("workspace", True, f"signed in to {arm.workspace.name}")]
    warnings: list[str] = []
    assets = Assets(arm)
    for endpoint in endpoints:
        snapshot = reader.read(arm, assets, endpoint, wait=False)
        plan = planner.plan(snapshot)
        warnings += plan.warnings
        problems = reader.busy(snapshot) or _failed_deployments(arm, snapshot)
        if plan.steps and not problems:
            steps = "; ".join(step.describe(endpoint.name) for step in plan.steps)
            problems = [f"Azure does not match the inventory. Run the role, which will {steps}."]
        findings.append(_finding(endpoint.name, problems, "matches the inventory"))
        if not problems and endpoint.state == "present":
            findings += _check_serving(arm, snapshot, warnings)
    return dataclasses.replace(verdict("These checks of Azure ML failed", findings), warnings=warnings)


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
