"""Read-only: what a workspace has, and whether it serves what is declared."""

from __future__ import annotations

import dataclasses

from .._outcome import Outcome, RefusalError
from . import load_check, planner, reader
from .arm import FAILED, Arm
from .assets import Assets
from .declared import Endpoint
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
            described[-1]["log"] = log_tail(arm, arm.workspace.path(endpoint, live["name"]), live, log_lines)
    return described


def verify(arm: Arm, declared: list[Endpoint]) -> Outcome:
    checked = [f"signed in to the workspace {arm.workspace.name}"]
    outcome = Outcome(details={"checked": checked})
    assets = Assets(arm)
    for endpoint in declared:
        snapshot = reader.read(arm, assets, endpoint, wait=False)
        plan = planner.plan(snapshot)
        outcome.warnings += plan.warnings
        broken = reader.busy(snapshot) or _failed(arm, snapshot)
        broken = broken or [f"not as declared; a run would {step.describe(endpoint.name)}" for step in plan.steps]
        if not broken and endpoint.state == "present":
            checked.append(f"{endpoint.name} is provisioned as declared")
            broken = _not_serving(arm, snapshot, outcome)
        if broken:
            raise RefusalError(f"{endpoint.name}: {'; '.join(broken)}", checked=checked)
    return outcome


def _common(live: Json) -> Json:
    return {"name": live["name"], "state": state_of(live), "ours": is_ours(live), "tags": live.get("tags") or {}}


def _failed(arm: Arm, snapshot: Snapshot) -> list[str]:
    relevant = {*shares(at(snapshot.live, "properties", "traffic")), *(one.declared.name for one in snapshot.readings)}
    return [
        f"{name} is {state_of(live)}: {arm.last_error(live)}"
        for name, live in snapshot.deployments.items()
        if name in relevant and state_of(live) in FAILED
    ]


def _not_serving(arm: Arm, snapshot: Snapshot, outcome: Outcome) -> list[str]:
    endpoint = snapshot.declared.name
    if not shares(at(snapshot.live, "properties", "traffic")):
        return ["no deployment has traffic, so callers get 404; declare traffic"]
    for deployment in (reading.declared for reading in snapshot.readings):
        if deployment.gate is None:
            outcome.warnings.append(f"{endpoint}/{deployment.name} was not scored: only a gate has a sample request")
            continue
        once = dataclasses.replace(deployment.gate, callers=1, requests=1, max_failures=0, max_p95_seconds=None)
        if faults := load_check.run(arm, endpoint, deployment.name, once).faults():
            return [f"{deployment.name} does not score its sample request: {faults[0]}"]
        outcome.details["checked"].append(f"{endpoint}/{deployment.name} scores its sample request")
    return []
