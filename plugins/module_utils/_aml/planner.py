"""Plans the steps that make a live endpoint match its declaration. It changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .._common.errors import RefusalError
from . import capacity
from .assets import Upload
from .declared import AUTH_MODES, IDENTITY_TYPES, Deployment, Endpoint, as_text, normalized
from .definition import Definition
from .documents import (
    DERIVED_VARIABLES,
    FAILED,
    OWNER_TAG,
    VARIABLES,
    Json,
    Keys,
    at,
    combine,
    compact,
    differences,
    is_ours,
    label,
    nest,
    patched,
    shares,
    state_of,
    traffic_of,
)
from .load_check import LoadCheck

_COUNT = ("sku", "capacity")


@dataclass(frozen=True)
class ResolvedDeployment:
    declared: Deployment
    definition: Definition
    platform: capacity.Platform


@dataclass(frozen=True)
class Snapshot:
    declared: Endpoint
    live: Json | None
    deployments: dict[str, Json]  # all that exist in Azure, declared or not
    resolved: list[ResolvedDeployment]  # the declared deployments with state: present
    location: str
    compute_id: str | None = None


@dataclass(frozen=True)
class Step:
    """The action `patch` is ARM's PATCH, which takes only tags and the instance count, and restarts nothing."""

    action: Literal["create", "update", "patch", "repair", "gate", "delete"]
    deployment: str | None = None
    live: Json | None = None
    patch: Json = field(default_factory=dict)
    resets: Json = field(default_factory=dict)  # left out of the write, so that Azure sets them again
    uploads: list[Upload] = field(default_factory=list)
    gate: LoadCheck | None = None
    quota_cores: int | None = None

    @property
    def changed(self) -> list[Keys]:
        return list(differences(self.live, self.patch))

    def describe(self, endpoint: str) -> str:
        subject = f"{endpoint}/{self.deployment}" if self.deployment else endpoint
        text = f"{'load-check' if self.action == 'gate' else self.action} {subject}"
        if self.action in ("update", "patch"):
            text = f"update {subject}: {', '.join(map(label, self.changed))}"
        return f"{text} (needs quota for {self.quota_cores} cores)" if self.quota_cores else text


@dataclass
class Plan:
    endpoint: str
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    capacity: dict[str, Json] = field(default_factory=dict)


def plan(snapshot: Snapshot) -> Plan:
    """Traffic moves only after every deployment is ready and every gate is passed, and deletions come last."""
    endpoint = snapshot.declared
    result = Plan(endpoint.name)
    if endpoint.state == "absent":
        if snapshot.live:
            _require_ours(endpoint, None, snapshot.live, "delete")
            for name, live in snapshot.deployments.items():
                _require_ours(endpoint, name, live, "delete")
            result.steps.append(Step("delete", live=snapshot.live))
        return result
    result.steps += _endpoint_steps(snapshot)
    for resolved in snapshot.resolved:
        _plan_deployment(result, snapshot, resolved)
    to_delete = [item.name for item in endpoint.deployments if item.state == "absent"]
    result.steps += _traffic_steps(snapshot, to_delete)
    result.steps.sort(key=lambda step: _must_wait_for_traffic(snapshot, step))
    for name in to_delete:
        if existing := snapshot.deployments.get(name):
            _require_ours(endpoint, name, existing, "delete")
            result.steps.append(Step("delete", name, existing))
    return result


def _must_wait_for_traffic(snapshot: Snapshot, step: Step) -> bool:
    """A deployment that is losing traffic keeps its instances until the move has succeeded."""
    count, name = at(step.patch, *_COUNT), step.deployment or ""
    if count is None or count >= (at(step.live, *_COUNT) or 0) or not snapshot.declared.traffic:
        return False
    return shares(snapshot.declared.traffic).get(name, 0) < traffic_of(snapshot.live).get(name, 0)


def _protect_owner_tag(subject: str, live: Json | None, patch: Json) -> None:
    if (live is None or is_ours(live)) and not is_ours(combine({"tags": OWNER_TAG}, patch)):
        raise RefusalError(f"{subject}: The role uses tags.managed-by to mark what it created. Rename your tag.")


def _require_ours(endpoint: Endpoint, deployment: str | None, live: Json, verb: str) -> None:
    if not (is_ours(live) or endpoint.adopt):
        subject = f"{endpoint.name}/{deployment}" if deployment else endpoint.name
        raise RefusalError(
            f"{subject} was not created by this role, so the role will not {verb} it. To allow that, "
            "set adopt: true on the endpoint."
        )


def _endpoint_steps(snapshot: Snapshot) -> list[Step]:
    endpoint, live = snapshot.declared, snapshot.live
    properties = {
        "description": endpoint.description,
        "authMode": endpoint.auth_mode and AUTH_MODES[normalized(endpoint.auth_mode)],
        "publicNetworkAccess": endpoint.public_network_access and endpoint.public_network_access.capitalize(),
        "compute": snapshot.compute_id,
        "properties": as_text(endpoint.properties) or None,
    }
    patch: Json = {"tags": as_text(endpoint.tags), "properties": compact(properties)}
    identity: Json = {
        "type": IDENTITY_TYPES[normalized(endpoint.identity.type)] if endpoint.identity else "SystemAssigned"
    }
    if endpoint.identity and (assigned := endpoint.identity.user_assigned_identities):
        identity["userAssignedIdentities"] = {item.resource_id: {} for item in assigned}
    _protect_owner_tag(endpoint.name, live, patch)
    if live is None:
        new = {"location": snapshot.location, "identity": identity, "tags": OWNER_TAG}
        return [Step("create", patch=combine({**new, "properties": {"authMode": "Key"}}, patch))]

    new_compute = ("properties", "compute") in differences(live, patch)
    if new_compute or (endpoint.identity and _identity_key(identity) != _identity_key(live.get("identity") or {})):
        raise RefusalError(
            f"Azure cannot change the {'compute' if new_compute else 'identity'} of the endpoint {endpoint.name}. "
            "Add an endpoint with a new name, move the callers to it, then set state: absent on the old endpoint."
        )
    if endpoint.adopt:
        patch["tags"].update(OWNER_TAG)
    if differences(live, patch):
        _require_ours(endpoint, None, live, "change")
        return [Step("update", live=live, patch=patch)]
    return [Step("repair", live=live, patch=patch)] if state_of(live) in FAILED else []


def _identity_key(identity: Json) -> tuple[str, set[str]]:
    return str(identity.get("type")).lower(), {name.lower() for name in identity.get("userAssignedIdentities") or {}}


def _plan_deployment(result: Plan, snapshot: Snapshot, resolved: ResolvedDeployment) -> None:
    endpoint, declared, definition = snapshot.declared, resolved.declared, resolved.definition
    name, live = declared.name, snapshot.deployments.get(declared.name)
    subject = f"{endpoint.name}/{name}"
    _refuse_impossible(subject, resolved, live)
    try:
        sized = capacity.plan(declared, patched(live, definition.patch), resolved.platform)
    except RefusalError as refusal:
        raise RefusalError(f"{subject}: {refusal}") from None
    result.warnings += [f"{subject}: {warning}" for warning in sized.warnings]
    result.capacity[name] = sized.report
    patch, quota = combine(definition.patch, sized.patch), sized.report.get("quota_cores")

    _protect_owner_tag(subject, live, patch)
    if live is None:
        new = {"location": snapshot.location, "tags": OWNER_TAG, "sku": {"name": "Default", "capacity": 1}}
        if (at(patch, "properties", "scaleSettings", "scaleType") or "Default") != "Default":
            new["sku"] = {"name": "Default"}
        body = combine(new, patch)
        result.steps.append(Step("create", name, None, body, {}, definition.uploads, quota_cores=quota))
        return
    # Any deployment may be tuned. Other changes need a deployment that the role created or adopted.
    if differences(live, definition.patch):
        _require_ours(endpoint, name, live, "redefine")
    if endpoint.adopt:
        patch = combine(patch, {"tags": OWNER_TAG})
    result.steps += _update_steps(name, live, patch, definition.uploads, quota)


def _refuse_impossible(subject: str, resolved: ResolvedDeployment, live: Json | None) -> None:
    declared, kind = resolved.declared, resolved.platform.kind
    if live is None and not (declared.model or declared.environment):
        raise RefusalError(
            f"The deployment {subject} does not exist. Check its name. To create it, set its model or environment, "
            "in the inventory or in its file."
        )
    if kind == "kubernetes" and len(subject) - 1 > 62:
        raise RefusalError(
            f"{subject}: On Kubernetes, the names of the endpoint and the deployment may have 62 characters in total. "
            "Shorten one."
        )
    if live and ("properties", "instanceType") in differences(live, resolved.definition.patch):
        raise RefusalError(
            f"Azure cannot change the instance_type of {subject} from {at(live, 'properties', 'instanceType')} to "
            f"{declared.instance_type}. Add a deployment with a new name, move the traffic to it, then set "
            "state: absent on the old deployment."
        )


def _update_steps(name: str, live: Json, patch: Json, uploads: list[Upload], quota: int | None) -> list[Step]:
    changed = differences(live, patch)
    count = changed.pop(_COUNT, None)
    rest = {key: value for key, value in patch.items() if key != "sku"}
    steps = []
    if any(keys[0] != "tags" for keys in changed):
        # The old value of a derived variable must not be sent with a new model or new code.
        stale = [variable for keys in changed for variable in DERIVED_VARIABLES.get(keys[1], ())]
        resets = nest(VARIABLES, dict.fromkeys(stale)) if stale else {}
        if ("properties", "scaleSettings", "scaleType") in changed:
            resets = combine(resets, nest(("properties", "scaleSettings"), None))
        steps.append(Step("update", name, live, rest, resets, uploads, quota_cores=quota))
    elif state_of(live) in FAILED and count is None:
        steps.append(Step("repair", name, live, rest, quota_cores=quota))
    elif changed:
        steps.append(Step("patch", name, live, {"tags": patch["tags"]}))
    if count is not None:
        # Azure advises scaling in a separate step. Scale out first and scale in last, so that capacity never drops.
        growing = count > (at(live, *_COUNT) or 0)
        steps.insert(0 if growing else len(steps), Step("patch", name, live, nest(_COUNT, count), quota_cores=quota))
    return steps


def _traffic_steps(snapshot: Snapshot, to_delete: list[str]) -> list[Step]:
    endpoint, live = snapshot.declared, snapshot.live
    before = {key: traffic_of(live, key) for key in ("traffic", "mirrorTraffic")}
    # `traffic: {}` is what `az ml` writes by default, so it changes nothing. Going offline needs an explicit zero.
    declared = compact({"traffic": endpoint.traffic or None, "mirrorTraffic": endpoint.mirror_traffic})
    wanted = {key: shares(value) for key, value in declared.items()}
    after = {**before, **wanted}
    served = after["traffic"].keys() | after["mirrorTraffic"].keys()
    planned = {resolved.declared.name for resolved in snapshot.resolved}
    gaining = served - before["traffic"].keys()
    for name in sorted(served):
        subject = f"{endpoint.name}/{name}"
        if name in to_delete:
            raise RefusalError(
                f"{subject} cannot be deleted while it has traffic. Give its `traffic` to another deployment."
            )
        if name not in planned and name not in snapshot.deployments:
            raise RefusalError(f"{subject} is given traffic, but does not exist. Correct the name, or declare it.")
        if name in after["traffic"] and name in after["mirrorTraffic"]:
            raise RefusalError(f"{subject} cannot have both live and mirrored traffic. Set mirror_traffic: {{}}.")
        if after != before and name in gaining - planned and state_of(snapshot.deployments[name]) in FAILED:
            raise RefusalError(f"{subject} has failed, so it cannot be given traffic. Fix the deployment first.")
    if after["mirrorTraffic"] and (snapshot.compute_id or at(live, "properties", "compute")):
        raise RefusalError(f"{endpoint.name}: Kubernetes endpoints cannot mirror traffic. Remove mirror_traffic.")
    if after == before:
        return []
    if live:
        _require_ours(endpoint, None, live, "move the traffic of")
    gates = [
        Step("gate", item.name, gate=item.gate)
        for item in endpoint.deployments
        if item.gate and any(item.name in after[key] and item.name not in before[key] for key in after)
    ]
    return [*gates, Step("update", live=live, patch={"properties": wanted})]
