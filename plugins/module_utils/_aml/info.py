"""What the info modules report about a workspace's endpoints and deployments."""

from __future__ import annotations

from . import autoscale, monitor
from .arm import Arm
from .documents import VARIABLES, WORKER_VARIABLES, Json, at, is_managed, milliseconds, state_of, traffic_of


def endpoints(arm: Arm, name: str | None) -> list[Json]:
    found = [arm.get(arm.workspace.path(name))] if name else arm.list(f"{arm.workspace.id}/onlineEndpoints")
    return [
        {
            **_common(live),
            "auth_mode": at(live, "properties", "authMode"),
            "compute": at(live, "properties", "compute"),
            "scoring_uri": at(live, "properties", "scoringUri"),
            "traffic": traffic_of(live),
            "mirror_traffic": traffic_of(live, "mirrorTraffic"),
        }
        for live in found
        if live
    ]


def deployments(arm: Arm, endpoint: str, name: str | None, log_lines: int) -> list[Json]:
    listing = arm.list(f"{arm.workspace.path(endpoint)}/deployments")
    settings_by_name = monitor.visible_settings(arm, endpoint)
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
                "autoscale": _autoscale(settings_by_name.get(live["name"].lower())),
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
            described[-1]["log"] = arm.log_tail(arm.workspace.path(endpoint, live["name"]), log_lines, live)
    return described


def _autoscale(setting: Json | None) -> Json | None:
    if not setting:
        return None
    limits = dict(zip(("min_instances", "max_instances"), autoscale.bounds(setting)))
    return {"name": setting["name"], "ours": is_managed(setting), "enabled": setting["properties"]["enabled"], **limits}


def _common(live: Json) -> Json:
    return {"name": live["name"], "state": state_of(live), "ours": is_managed(live), "tags": live.get("tags") or {}}
