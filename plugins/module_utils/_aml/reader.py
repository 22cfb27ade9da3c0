"""Everything that the planner needs to know of one endpoint."""

from __future__ import annotations

from .._common.errors import RefusalError
from . import capacity, definition
from .arm import SETTLED, Arm
from .assets import Assets
from .declared import Deployment, Endpoint
from .documents import Json, at, combine, patched, state_of
from .planner import Reading, Snapshot


def read(arm: Arm, assets: Assets, endpoint: Endpoint, wait: bool) -> Snapshot:
    """With `wait`, operations that an interrupted run left behind are seen to their end first."""
    path = arm.workspace.path(endpoint.name)
    live = arm.settled(path) if wait else arm.get(path)
    deployments = {item["name"].lower(): item for item in arm.list(f"{path}/deployments")} if live else {}
    for name in [item.name for item in endpoint.deployments if item.name in deployments]:
        # A listing may be a summary, and what we write back must be whole.
        whole = (arm.settled if wait else arm.get)(arm.workspace.path(endpoint.name, name))
        if whole is None:
            del deployments[name]
        else:
            deployments[name] = whole

    compute_id = endpoint.compute and endpoint.compute.removeprefix("azureml:")
    if compute_id and not compute_id.startswith("/"):
        compute_id = f"{arm.workspace.id}/computes/{compute_id}"
    kind = "kubernetes" if compute_id or at(live, "properties", "compute") else "managed"
    readings = [
        _read_deployment(arm, assets, endpoint.name, item, kind, deployments.get(item.name))
        for item in endpoint.deployments
        if item.state == "present"
    ]
    return Snapshot(endpoint, live, deployments, readings, arm.location, compute_id)


def busy(snapshot: Snapshot) -> list[str]:
    name = snapshot.declared.name
    resources = {name: snapshot.live, **{f"{name}/{key}": value for key, value in snapshot.deployments.items()}}
    return [
        f"{subject} is still {state_of(live)}"
        for subject, live in resources.items()
        if live and state_of(live) not in SETTLED
    ]


def _read_deployment(
    arm: Arm, assets: Assets, endpoint: str, deployment: Deployment, kind: str, live: Json | None
) -> Reading:
    if (deployment.type or kind).lower() != kind:
        raise RefusalError(
            f"{endpoint}/{deployment.name} has type {deployment.type}, and its endpoint is {kind}; "
            "an endpoint is on Kubernetes if it has a compute"
        )
    if deployment.gate:
        deployment.gate.body()  # a missing sample is found now, and not after the rollout
    defined = definition.read(assets, endpoint, deployment, kind, live)
    current = patched(live, defined.patch)
    properties = current.get("properties") or {}
    server = deployment.server or capacity.server_of(
        combine(current, {"properties": {"environmentVariables": deployment.environment_variables}}),
        defined.model or assets.describe(properties.get("model")),
        defined.environment or assets.describe(properties.get("environmentId")),
    )
    if kind == "managed":
        machine = arm.machines.get(str(properties.get("instanceType")).lower())
    else:
        machine = capacity.container_of(current) if deployment.load else None
    return Reading(deployment, defined, capacity.Setting(kind, server, machine))
