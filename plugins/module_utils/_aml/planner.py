"""From what is declared and what was read to the steps between them. It touches nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .._common.errors import RefusalError
from . import capacity
from .arm import FAILED
from .assets import Upload
from .declared import AUTH_MODES, IDENTITY_TYPES, Deployment, Endpoint, as_text, word
from .definition import Definition
from .documents import (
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
)
from .load_check import LoadCheck

_COUNT = ("sku", "capacity")
_BLUE_GREEN = "declare a deployment of a new name beside it, move the traffic there, then set this one to state: absent"
# The service derives these from the model and the code, so the old values must not be sent with new ones.
_DERIVED_VARIABLES = {
    "model": ("AZUREML_MODEL_DIR",),
    "codeConfiguration": ("AML_APP_ROOT", "AZUREML_ENTRY_SCRIPT"),
}


@dataclass(frozen=True)
class Reading:
    declared: Deployment
    definition: Definition
    setting: capacity.Setting


@dataclass(frozen=True)
class Snapshot:
    declared: Endpoint
    live: Json | None
    deployments: dict[str, Json]  # every live one, declared or not
    readings: list[Reading]  # one for each deployment that is to be present
    location: str
    compute_id: str | None = None


@dataclass(frozen=True)
class Step:
    """`amend` is ARM's PATCH, which takes only tags and the instance count, and restarts nothing."""

    action: Literal["create", "update", "amend", "repair", "gate", "delete"]
    deployment: str | None = None
    live: Json | None = None
    patch: Json = field(default_factory=dict)
    resets: Json = field(default_factory=dict)  # left out of the write, for the service to fill in again
    uploads: list[Upload] = field(default_factory=list)
    gate: LoadCheck | None = None
    quota_cores: int | None = None

    @property
    def changed(self) -> list[Keys]:
        return list(differences(self.live, self.patch))

    def describe(self, endpoint: str) -> str:
        subject = f"{endpoint}/{self.deployment}" if self.deployment else endpoint
        if self.action in ("update", "amend"):
            words = f"update {subject}: {', '.join(map(label, self.changed))}"
        else:
            words = f"{'load-check' if self.action == 'gate' else self.action} {subject}"
        kinds = " and ".join(dict.fromkeys(upload.kind for upload in self.uploads))
        notes = [f"uploads the {kinds}"] if kinds else []
        notes += [f"needs quota for {self.quota_cores} cores"] if self.quota_cores else []
        return f"{words} ({', '.join(notes)})" if notes else words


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
    for reading in snapshot.readings:
        _plan_deployment(result, snapshot, reading)
    leaving = [item.name for item in endpoint.deployments if item.state == "absent"]
    result.steps += _traffic_steps(snapshot, leaving)
    result.steps.sort(key=lambda step: _must_wait_for_traffic(snapshot, step))
    for name in leaving:
        if doomed := snapshot.deployments.get(name):
            _require_ours(endpoint, name, doomed, "delete")
            result.steps.append(Step("delete", name, doomed))
    return result


def _must_wait_for_traffic(snapshot: Snapshot, step: Step) -> bool:
    """A deployment that is losing traffic needs its instances until that has left, which a failure may prevent."""
    count, name = at(step.patch, *_COUNT), step.deployment or ""
    if count is None or count >= (at(step.live, *_COUNT) or 0) or not snapshot.declared.traffic:
        return False
    before = shares(at(snapshot.live, "properties", "traffic"))
    return shares(snapshot.declared.traffic).get(name, 0) < before.get(name, 0)


def _refuse_disowning(subject: str, live: Json | None, patch: Json) -> None:
    if (live is None or is_ours(live)) and not is_ours(combine({"tags": OWNER_TAG}, patch)):
        raise RefusalError(f"{subject}: tags.managed-by marks what this collection made; give your tag another name")


def _require_ours(endpoint: Endpoint, deployment: str | None, live: Json, verb: str) -> None:
    if not (is_ours(live) or endpoint.adopt):
        subject = f"{endpoint.name}/{deployment}" if deployment else endpoint.name
        raise RefusalError(
            f"{subject} was not made by this collection, so we will not {verb} it; to allow that, "
            "set adopt: true on the endpoint"
        )


def _endpoint_steps(snapshot: Snapshot) -> list[Step]:
    endpoint, live = snapshot.declared, snapshot.live
    properties = {
        "description": endpoint.description,
        "authMode": endpoint.auth_mode and AUTH_MODES[word(endpoint.auth_mode)],
        "publicNetworkAccess": endpoint.public_network_access and endpoint.public_network_access.capitalize(),
        "compute": snapshot.compute_id,
        "properties": as_text(endpoint.properties) or None,
    }
    patch: Json = {"tags": as_text(endpoint.tags), "properties": compact(properties)}
    identity: Json = {"type": IDENTITY_TYPES[word(endpoint.identity.type)] if endpoint.identity else "SystemAssigned"}
    if endpoint.identity and endpoint.identity.user_assigned_identities:
        identity["userAssignedIdentities"] = {one.resource_id: {} for one in endpoint.identity.user_assigned_identities}
    _refuse_disowning(endpoint.name, live, patch)
    if live is None:
        new = {
            "location": snapshot.location,
            "identity": identity,
            "tags": OWNER_TAG,
            "properties": {"authMode": "Key"},
        }
        return [Step("create", patch=combine(new, patch))]

    moved = ("properties", "compute") in differences(live, patch)
    if moved or (endpoint.identity and _identity_key(identity) != _identity_key(live.get("identity") or {})):
        raise RefusalError(
            f"{endpoint.name}: its {'compute' if moved else 'identity'} cannot change in place; declare an endpoint "
            "of a new name, move the callers there, then set this one to state: absent"
        )
    if endpoint.adopt:
        patch["tags"].update(OWNER_TAG)
    if differences(live, patch):
        _require_ours(endpoint, None, live, "change")
        return [Step("update", live=live, patch=patch)]
    return [Step("repair", live=live, patch=patch)] if state_of(live) in FAILED else []


def _identity_key(identity: Json) -> tuple[str, set[str]]:
    return str(identity.get("type")).lower(), {name.lower() for name in identity.get("userAssignedIdentities") or {}}


def _plan_deployment(result: Plan, snapshot: Snapshot, reading: Reading) -> None:
    endpoint, declared, definition = snapshot.declared, reading.declared, reading.definition
    name, live = declared.name, snapshot.deployments.get(declared.name)
    subject = f"{endpoint.name}/{name}"
    _refuse_what_cannot_be(subject, reading, live)
    try:
        sized = capacity.plan(declared, patched(live, definition.patch), reading.setting)
    except RefusalError as refusal:
        raise RefusalError(f"{subject}: {refusal}") from None
    result.warnings += [f"{subject}: {warning}" for warning in sized.warnings]
    result.capacity[name] = sized.report
    patch, quota = combine(definition.patch, sized.patch), sized.report.get("quota_cores")

    _refuse_disowning(subject, live, patch)
    if live is None:
        new = {"location": snapshot.location, "tags": OWNER_TAG, "sku": {"name": "Default", "capacity": 1}}
        if (at(patch, "properties", "scaleSettings", "scaleType") or "Default") != "Default":
            new["sku"] = {"name": "Default"}
        body = combine(new, patch)
        result.steps.append(Step("create", name, None, body, {}, definition.uploads, quota_cores=quota))
        return
    # Tuning is what one does to other people's deployments. Anything more needs them to be ours.
    if differences(live, definition.patch):
        _require_ours(endpoint, name, live, "redefine")
    if endpoint.adopt:
        patch = combine(patch, {"tags": OWNER_TAG})
    result.steps += _update_steps(name, live, patch, definition.uploads, quota)


def _refuse_what_cannot_be(subject: str, reading: Reading, live: Json | None) -> None:
    declared, kind = reading.declared, reading.setting.kind
    if live is None and not (declared.model or declared.environment):
        raise RefusalError(
            f"{subject} does not exist, so there is nothing to tune; to create it, give a model or an environment, "
            "in the inventory or in its file"
        )
    if kind == "kubernetes" and len(subject) - 1 > 62:
        raise RefusalError(f"{subject}: on Kubernetes the two names may have 62 characters together; shorten one")
    if live and ("properties", "instanceType") in differences(live, reading.definition.patch):
        raise RefusalError(
            f"{subject}: instance_type cannot change in place from {at(live, 'properties', 'instanceType')} "
            f"to {declared.instance_type}; {_BLUE_GREEN}"
        )


def _update_steps(name: str, live: Json, patch: Json, uploads: list[Upload], quota: int | None) -> list[Step]:
    changed = differences(live, patch)
    count = changed.pop(_COUNT, None)
    rest = {key: value for key, value in patch.items() if key != "sku"}
    steps = []
    if any(keys[0] != "tags" for keys in changed):
        resets: Json = {}
        for source in {keys[1] for keys in changed} & _DERIVED_VARIABLES.keys():
            resets = combine(resets, nest(VARIABLES, dict.fromkeys(_DERIVED_VARIABLES[source])))
        if ("properties", "scaleSettings", "scaleType") in changed:
            resets = combine(resets, nest(("properties", "scaleSettings"), None))
        steps.append(Step("update", name, live, rest, resets, uploads, quota_cores=quota))
    elif state_of(live) in FAILED and count is None:
        steps.append(Step("repair", name, live, rest, quota_cores=quota))
    elif changed:
        steps.append(Step("amend", name, live, {"tags": patch["tags"]}))
    if count is not None:
        # Azure advises scaling apart from other changes. Out goes first and in goes last, so capacity never dips.
        growing = count > (at(live, *_COUNT) or 0)
        steps.insert(0 if growing else len(steps), Step("amend", name, live, nest(_COUNT, count), quota_cores=quota))
    return steps


def _traffic_steps(snapshot: Snapshot, leaving: list[str]) -> list[Step]:
    endpoint, live = snapshot.declared, snapshot.live
    before = {key: shares(at(live, "properties", key)) for key in ("traffic", "mirrorTraffic")}
    # `traffic: {}` is what `az ml` writes when it knows of none. Going offline takes an explicit zero.
    declared = compact({"traffic": endpoint.traffic or None, "mirrorTraffic": endpoint.mirror_traffic})
    wanted = {key: shares(value) for key, value in declared.items()}
    after = {**before, **wanted}
    served = after["traffic"].keys() | after["mirrorTraffic"].keys()
    planned = {reading.declared.name for reading in snapshot.readings}
    gaining = served - before["traffic"].keys()
    for name in sorted(served):
        subject = f"{endpoint.name}/{name}"
        if name in leaving:
            raise RefusalError(f"{subject} cannot be deleted while it has traffic; declare traffic without it")
        if name not in planned and name not in snapshot.deployments:
            raise RefusalError(f"{subject} is given traffic, but is neither declared nor deployed")
        if name in after["traffic"] and name in after["mirrorTraffic"]:
            raise RefusalError(f"{subject} would have both live and mirrored traffic; set mirror_traffic: {{}}")
        if after != before and name in gaining - planned and state_of(snapshot.deployments[name]) in FAILED:
            raise RefusalError(f"{subject} has failed, so it gets no traffic")
    if after["mirrorTraffic"] and (snapshot.compute_id or at(live, "properties", "compute")):
        raise RefusalError(f"{endpoint.name}: Kubernetes endpoints cannot mirror traffic; remove mirror_traffic")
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
