"""A proof is a temporary copy of a deployment. It gets a change first, so that no caller meets an unproven one."""

from __future__ import annotations

import math

from .._common.errors import RefusalError
from .change import Change
from .documents import (
    DERIVED_VARIABLES,
    VARIABLES,
    Json,
    at,
    combine,
    fingerprint,
    is_ours,
    nest,
    owner_tags,
    patched,
    state_of,
)
from .snapshot import Snapshot
from .steps import GateStep, Step, WriteStep

INPUTS_TAG = "mlfleet-proof-inputs"
_ORIGINAL_TAG = "mlfleet-proof-of"


def name_for(deployment: str) -> str:
    """At most 30 characters, which fit beside any endpoint's name on Kubernetes too."""
    return f"{deployment[:19].rstrip('-')}-proof-{fingerprint(deployment)[:4]}"


def originals(deployments: dict[str, Json], site: str) -> dict[str, str]:
    """By each proof that this site has, the deployment that it is a copy of."""
    found = {name: at(live, "tags", _ORIGINAL_TAG) for name, live in deployments.items() if is_ours(live, site)}
    # Somebody may have copied a proof with its tags.
    return {name: original for name, original in found.items() if original and name == name_for(original)}


def is_up_to_date(live: Json | None, change: Change) -> bool:
    return state_of(live) == "Succeeded" and bool(at(live, "tags", INPUTS_TAG) == change.inputs.digest({}))


def steps(snapshot: Snapshot, change: Change, for_a_canary: bool) -> list[Step]:
    """Unless it is to get traffic, it has one instance, and one instance's share of the gate's callers."""
    name, gate = name_for(change.name), change.resolved.declared.gate
    endpoint, deployments = snapshot.declared.name, snapshot.deployments
    if name in deployments and name not in originals(deployments, snapshot.site):
        raise RefusalError(
            f"The role needs the name {endpoint}/{name} to prove the change to {change.name}, but another deployment "
            "has it. Delete that deployment."
        )
    patch = combine(change.patch, {"tags": {**owner_tags(snapshot.site), _ORIGINAL_TAG: change.name}})
    patch.pop("sku", None)
    instances = change.instances_at_peak if for_a_canary else 1
    if at(patched(change.live, patch), "properties", "scaleSettings", "scaleType") in (None, "Default"):
        patch = combine(patch, {"sku": {"name": "Default", "capacity": instances}})
        gate = gate and gate.scaled(math.ceil(gate.callers * instances / change.instances_at_peak))
    derived = nest(VARIABLES, dict.fromkeys(name for names in DERIVED_VARIABLES.values() for name in names))
    resets = next((step.resets for step in change.steps() if step.resets), {})
    create = WriteStep(
        "create",
        name,
        patch=patch,
        resets=combine(resets, derived),
        uploads=change.resolved.definition.uploads,
        quota_cores=change.quota_for(instances),
        copy_of=change.live,
        proves=change.inputs,
        text=f"create {endpoint}/{name}, to prove the change to {change.name}",
    )
    return [create, GateStep(name, gate, change.inputs)] if gate else [create]
