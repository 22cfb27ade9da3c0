"""Reads all that the planner needs to know about one endpoint."""

from __future__ import annotations

from .._common.errors import RefusalError
from . import capacity, definition, monitor
from .arm import Arm
from .assets import Assets
from .declared import Deployment, Endpoint
from .documents import FINAL_STATES, Json, at, combine, patched, state_of
from .snapshot import ResolvedDeployment, Snapshot


def read(arm: Arm, assets: Assets, endpoint: Endpoint, wait: bool, site: str) -> Snapshot:
    """With `wait`, it first waits for operations that are still running, such as those of an interrupted run."""
    path = arm.workspace.path(endpoint.name)
    get = arm.get_when_idle if wait else arm.get
    live = get(path)
    deployments = {item["name"].lower(): item for item in arm.list(f"{path}/deployments")} if live else {}
    for name in [item.name for item in endpoint.deployments if item.name in deployments]:
        # A list may leave out fields, and a PUT must send all of them back.
        if complete := get(arm.workspace.path(endpoint.name, name)):
            deployments[name] = complete
        else:
            del deployments[name]

    compute_id = endpoint.compute and endpoint.compute.removeprefix("azureml:")
    if compute_id and not compute_id.startswith("/"):
        compute_id = f"{arm.workspace.id}/computes/{compute_id}"
    kind = "kubernetes" if compute_id or at(live, "properties", "compute") else "managed"
    autoscaled = any(item.autoscale for item in endpoint.deployments if item.state == "present")
    alerts = endpoint.alerts if endpoint.state == "present" else None
    if kind == "kubernetes" and (autoscaled or alerts):
        raise RefusalError(
            f"{endpoint.name} is a Kubernetes endpoint, of which Azure Monitor has no metrics. "
            + ("Remove `alerts`." if alerts else "Use scale_settings instead of `autoscale`.")
        )
    resolved = [
        _read_deployment(arm, assets, endpoint.name, item, kind, deployments.get(item.name))
        for item in endpoint.deployments
        if item.state == "present"
    ]
    monitored = monitor.read(arm, endpoint.name, site, autoscaled, alerts)
    return Snapshot(endpoint, live, deployments, resolved, arm.location, compute_id, monitored)


def busy(snapshot: Snapshot) -> list[str]:
    name = snapshot.declared.name
    resources = {name: snapshot.live, **{f"{name}/{key}": value for key, value in snapshot.deployments.items()}}
    return [
        f"{subject} is still in the state {state_of(live)}. Wait for Azure to finish, and run again."
        for subject, live in resources.items()
        if live and state_of(live) not in FINAL_STATES
    ]


def _read_deployment(
    arm: Arm, assets: Assets, endpoint: str, deployment: Deployment, kind: str, live: Json | None
) -> ResolvedDeployment:
    if (deployment.type or kind).lower() != kind:
        raise RefusalError(
            f"{endpoint}/{deployment.name} has type {deployment.type}, but its endpoint has type {kind}. "
            "Correct the type. An endpoint is a Kubernetes endpoint only if its `compute` is set."
        )
    defined = definition.read(assets, endpoint, deployment, kind, live)
    current = patched(live, defined.patch)
    properties = current.get("properties") or {}
    server = deployment.server or capacity.server_of(
        combine(current, {"properties": {"environmentVariables": deployment.environment_variables}}),
        defined.model or assets.properties_of(properties.get("model")),
        defined.environment or assets.properties_of(properties.get("environmentId")),
    )
    if kind == "managed":
        machine = arm.machines.get(str(properties.get("instanceType")).lower())
    else:
        machine = capacity.container_of(current) if deployment.load else None
    return ResolvedDeployment(deployment, defined, capacity.Platform(kind, server, machine))
