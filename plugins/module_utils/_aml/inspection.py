"""Read-only: what a workspace has, and whether it serves what is declared."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from .._common.findings import Finding
from .._common.outcome import Outcome, verdict
from . import load_check, planner, reader
from .arm import FAILED, Arm
from .assets import Assets
from .declared import Deployment, Endpoint
from .documents import VARIABLES, WORKER_VARIABLES, Json, at, is_ours, milliseconds, shares, state_of
from .planner import Snapshot
from .rollout import log_tail


def endpoints(arm: Arm, name: str | None) -> list[Json]:
    found = [arm.get(arm.workspace.path(name))] if name else arm.list(f"{arm.workspace.id}/onlineEndpoints")
    return [
        {
            **_common(live),
            "auth_mode": at(live, "properties", "authMode"),
            "compute": at(live, "properties", "compute"),
            "scoring_uri": at(live, "properties", "scoringUri"),
            "traffic": shares(at(live, "properties", "traffic")),
            "mirror_traffic": shares(at(live, "properties", "mirrorTraffic")),
        }
        for live in found
        if live
    ]


def deployments(arm: Arm, endpoint: str, name: str | None, log_lines: int) -> list[Json]:
    listing = arm.list(f"{arm.workspace.path(endpoint)}/deployments")
    described = []
    for live in (item for item in listing if name is None or item["name"].lower() == name.lower()):
        properties, variables = live["properties"], at(live, *VARIABLES) or {}
        settings = properties.get("requestSettings") or {}
        workers = [variables[key] for key in WORKER_VARIABLES.values() if str(variables.get(key)).isdecimal()]
        described.append(
            {
                **_common(live),
                "model": properties.get("model"),
                "environment": properties.get("environmentId"),
                "instance_type": properties.get("instanceType"),
                "instance_count": at(live, "sku", "capacity"),
                "request_settings": {
                    "max_concurrent_requests_per_instance": settings.get("maxConcurrentRequestsPerInstance"),
                    "request_timeout_ms": milliseconds(settings.get("requestTimeout")),
                    "max_queue_wait_ms": milliseconds(settings.get("maxQueueWait")),
                },
                "worker_count": int(workers[0]) if workers else None,
                "environment_variable_names": sorted(variables),
            }
        )
        if log_lines:
            described[-1]["log"] = log_tail(arm, arm.workspace.path(endpoint, live["name"]), live, lines=log_lines)
    return described


def verify(arm: Arm, declared: list[Endpoint]) -> Outcome:
    findings = [_finding("workspace", [], f"signed in to {arm.workspace.name}")]
    warnings = []
    assets = Assets(arm)
    for endpoint in declared:
        snapshot = reader.read(arm, assets, endpoint, wait=False)
        plan = planner.plan(snapshot)
        warnings += plan.warnings
        broken = reader.busy(snapshot) or _failed(arm, snapshot)
        broken = broken or [f"not as declared; a run would {step.describe(endpoint.name)}" for step in plan.steps]
        findings.append(_finding(endpoint.name, broken, "as declared"))
        if not broken and endpoint.state == "present":
            findings += _serving(arm, snapshot)
            unsampled = [f"{endpoint.name}/{item.name}" for item in _present(snapshot) if not item.gate]
            warnings += [f"{name} was not scored: only a gate has a sample request" for name in unsampled]
    return dataclasses.replace(verdict("Azure ML does not serve as declared", findings), warnings=warnings)


def _finding(link: str, faults: list[str], otherwise: str) -> Finding:
    return Finding(link, not faults, "; ".join(faults) or otherwise)


def _present(snapshot: Snapshot) -> list[Deployment]:
    return [reading.declared for reading in snapshot.readings]


def _common(live: Json) -> Json:
    return {"name": live["name"], "state": state_of(live), "ours": is_ours(live), "tags": live.get("tags") or {}}


def _failed(arm: Arm, snapshot: Snapshot) -> list[str]:
    relevant = {*shares(at(snapshot.live, "properties", "traffic")), *(one.name for one in _present(snapshot))}
    return [
        f"{name} is {state_of(live)}: {arm.last_error(live)}"
        for name, live in snapshot.deployments.items()
        if name in relevant and state_of(live) in FAILED
    ]


def _serving(arm: Arm, snapshot: Snapshot) -> Iterator[Finding]:
    endpoint, traffic = snapshot.declared.name, shares(at(snapshot.live, "properties", "traffic"))
    faults = [] if traffic else ["no deployment has traffic, so callers get 404; declare traffic"]
    yield _finding(f"{endpoint} traffic", faults, f"goes to {', '.join(traffic)}")
    for deployment in _present(snapshot):
        if deployment.gate:
            once = dataclasses.replace(deployment.gate, callers=1, requests=1, max_failures=0, max_p95_seconds=None)
            faults = load_check.run(arm, endpoint, deployment.name, once).faults()
            yield _finding(f"{endpoint}/{deployment.name} scoring", faults, "scores its sample request")
