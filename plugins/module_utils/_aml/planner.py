"""Plans the steps that make a live endpoint match its declaration, in an order that is safe to stop at any step.

1. Undo a canary that is no longer wanted.
2. Add capacity where there is traffic, and make ready the deployments that are to get some.
3. Run the gates. Prove the changes to deployments with traffic, and then make them.
4. Move the traffic, in steps if there is a canary.
5. Take capacity away, change the deployments that stay without traffic, and delete.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from .._common.errors import RefusalError
from . import alerts, autoscale, capacity, change, floors, forbidden, proof, route, shortfalls, traffic
from .change import Change
from .declared import AUTH_MODES, IDENTITY_TYPES, as_text, normalized
from .documents import FAILED, Json, at, combine, compact, differences, is_ours, label, owner_tags, patched, state_of
from .ownership import adoption_tags, protect_owner_tag, refuse_during_another_canary, require_ours
from .snapshot import Snapshot
from .steps import COUNT, CanaryStep, MonitorStep, Plan, Step, WriteStep, put_back
from .traffic import Progress, Shares


def plan(snapshot: Snapshot) -> Plan:
    endpoint = snapshot.declared
    if endpoint.state == "present":
        return _Planner(snapshot).plan()
    result = Plan(endpoint.name, warnings=list(snapshot.monitor.warnings))
    if snapshot.live:
        refuse_during_another_canary(snapshot)
        require_ours(snapshot, None, snapshot.live, "delete")
        for name, live in snapshot.deployments.items():
            require_ours(snapshot, name, live, "delete")
        result.rollout.append(WriteStep("delete", live=snapshot.live))
    writes = [*autoscale.removals(snapshot.monitor, endpoint), *alerts.plan(snapshot.monitor, endpoint, {})]
    result.rollout += map(MonitorStep, writes)
    return result


def _endpoint_steps(snapshot: Snapshot) -> list[WriteStep]:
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
    protect_owner_tag(endpoint.name, live, patch)
    forbidden.check_endpoint(endpoint.name, live, patch, identity if endpoint.identity else None)
    if endpoint.canary and (snapshot.compute_id or at(live, "properties", "compute")):
        raise RefusalError(
            f"{endpoint.name}: Azure Monitor has no metrics of a Kubernetes endpoint, so nothing could judge a canary. "
            "Remove `canary`, and use a `gate`."
        )
    if live is None:
        new = {"location": snapshot.location, "identity": identity, "tags": owner_tags(snapshot.site)}
        return [WriteStep("create", patch=combine({**new, "properties": {"authMode": "Key"}}, patch))]
    if endpoint.adopt:
        patch["tags"].update(adoption_tags(live, snapshot.site))
        if not is_ours(live, snapshot.site):
            refuse_during_another_canary(snapshot)
    if differences(live, patch):
        require_ours(snapshot, None, live, "change")
        return [WriteStep("update", live=live, patch=patch)]
    return [WriteStep("repair", live=live, patch=patch)] if state_of(live) in FAILED else []


class _Planner:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._endpoint, self._name = snapshot, snapshot.declared, snapshot.declared.name
        self._endpoint_steps = _endpoint_steps(snapshot)
        self._changes = {item.declared.name: change.plan(snapshot, item) for item in snapshot.resolved}
        self._route = route.read(snapshot)
        self._originals = proof.originals(snapshot.deployments, snapshot.site)

        origin, wanted = self._route.origin, self._route.wanted
        idle = [item for item in self._changes.values() if item.name not in origin]
        self._new = [item for item in idle if item.name in wanted | self._route.wanted_mirror]
        self._proved = [name for name, item in self._changes.items() if self._needs_a_proof(item)]
        # With a canary, a proof takes its original's traffic in steps. The original is updated once it has none.
        self._canary_proofs = {name: proof.name_for(name) for name in self._proved if self._endpoint.canary}
        self._target = traffic.renamed(wanted, self._canary_proofs)
        self._before: dict[str, list[WriteStep]] = {}
        self._after = {item.name: item.steps() for item in idle if item.name not in wanted | self._route.wanted_mirror}
        for name, item in self._changes.items():
            if name in origin and name not in self._canary_proofs:
                self._before[name], self._after[name] = item.around_the_move(
                    self._target != origin, self._route.loses(name)
                )
        self._canary = self._plan_canary(origin, self._target, self._newcomers())
        self._resumed = bool(self._canary and self._canary.progress)
        removals = autoscale.removals(snapshot.monitor, self._endpoint, wanted | self._route.wanted_mirror)
        self._removals = {write.deployment: write for write in removals}
        self._settings = dict(snapshot.monitor.settings)  # as the steps so far leave them

    def plan(self) -> Plan:
        way, result = self._route, Plan(self._name, problems=list(self._obstacles()))
        result.capacity = {name: item.report for name, item in self._changes.items()}
        result.copies = {**self._originals, **{copy: name for name, copy in self._canary_proofs.items()}}
        is_risky = any(item.is_risky and self._before.get(name) for name, item in self._changes.items())
        if result.problems and not (self._resumed or (way.is_rollback and not (is_risky or self._canary))):
            result.preparation = self._undoing()
            return result
        result.preparation, result.rollout = list(self._preparation()), list(self._rollout())
        result.completion = [] if result.problems else list(self._completion())
        result.warnings = [*self._snapshot.monitor.warnings, *self._warnings()]
        if not self._resumed:
            gainers = [name for name in way.wanted if way.gains(name) and not way.has_most(name)]
            result.unlisted = [name for name in gainers if name not in self._changes]
        if self._proved:
            result.declaration, result.inputs = repr(self._endpoint), [item.inputs for item in self._changes.values()]
        try:
            writes = alerts.plan(self._snapshot.monitor, self._endpoint, self._snapshot.deployments)
            result.alerts = [MonitorStep(write, can_wait=True) for write in writes]
        except RefusalError as refusal:
            if not self._snapshot.live:  # it has no caller yet who could need the rest
                raise
            result.problems.append(f"The alert rules of {self._name} were not written. {refusal}")
        return result

    def _obstacles(self) -> Iterator[str]:
        """They stop all but a rollback, and the judging or undoing of a canary that has begun."""
        problem = self._snapshot.monitor.settings_problem
        if problem and any(item.resolved.declared.autoscale for item in self._changes.values()):
            yield f"The `autoscale` of {self._name} cannot be applied. {problem}"
        for name, item in self._changes.items():
            has_begun = self._resumed and (name in self._canary_proofs or self._route.gains(name))
            if not has_begun and (shortfall := shortfalls.find(self._name, item, self._route, bool(self._canary))):
                yield shortfall

    def _undoing(self) -> list[Step]:
        way = self._route
        if self._resumed or not (way.progress or way.live != way.origin):
            return []
        tags = None if way.trusted is None else traffic.trusted_tag(way.trusted)
        return [put_back(self._name, self._snapshot.live, None if way.live == way.origin else way.origin, tags)]

    def _preparation(self) -> Iterator[Step]:
        snapshot, way, undoing = self._snapshot, self._route, self._undoing()
        yield from undoing
        yield from (step for step in self._endpoint_steps if not (undoing and step.action == "repair"))
        for name in self._originals:
            if name not in way.origin and not (self._resumed and name in self._target):
                yield WriteStep("delete", name, snapshot.deployments[name])

        growing = {name: steps for name, steps in self._before.items() if not self._changes[name].is_risky}
        for name, steps in {**growing, **{item.name: item.steps() for item in self._new}}.items():
            yield from self._scaling(steps)
            if self._is_settled(name):
                yield from self._autoscale(self._changes[name], can_wait=True)

    def _rollout(self) -> Iterator[Step]:
        if not self._resumed:
            yield from self._hold_autoscalers()
            yield from self._first_gates()
            for name in self._proved:
                gets_traffic = name in self._canary_proofs
                yield from proof.steps(self._snapshot, self._changes[name], gets_traffic)
                if not gets_traffic:
                    yield WriteStep("delete", proof.name_for(name))
        for name, steps in self._before.items():
            if self._changes[name].is_risky:
                yield from self._once_proved(self._changes[name], steps)
        if not self._resumed:
            yield from self._further_gates()
        yield from self._move_traffic()

    def _needs_a_proof(self, item: Change) -> bool:
        declared, serves = item.resolved.declared, item.name in self._route.origin and item.name in self._route.wanted
        return serves and item.is_risky and declared.prove and bool(declared.gate or self._endpoint.canary)

    def _once_proved(self, item: Change, steps: list[WriteStep]) -> Iterator[Step]:
        if item.name in self._proved:
            steps = [dataclasses.replace(step, proves=item.inputs) for step in steps]
        return self._scaling(steps)

    def _first_gates(self) -> Iterator[Step]:
        way = self._route
        for item in self._new:
            gains = item.name in way.wanted or item.name not in way.mirror
            comes_back = proof.name_for(item.name) in way.origin and self._is_scaled_by_others(item.name)
            if gains and not (comes_back and self._canary) and (gate := item.resolved.declared.gate):
                yield item.gate_step(gate)

    def _further_gates(self) -> Iterator[Step]:
        """Live callers use their part of such a deployment. The gate adds only the callers of the share to come."""
        way = self._route
        for name in self._before:
            if way.gains(name) and not way.has_most(name) and (gate := self._changes[name].resolved.declared.gate):
                callers = gate.callers * (way.wanted[name] - way.origin[name]) // way.wanted[name]
                yield self._changes[name].gate_step(gate.scaled(max(callers, 1)))

    def _newcomers(self) -> list[str]:
        """The deployments that gain traffic, and have not shown that they can serve it."""
        way, names = self._route, []
        for name, share in self._target.items():
            item, copy = self._changes.get(name), proof.name_for(name)
            is_proved = item and proof.is_up_to_date(self._snapshot.deployments.get(copy), item)
            passed = way.origin.get(copy, 0) if is_proved and not self._is_scaled_by_others(name) else 0
            if share > way.origin.get(name, 0) + passed and not way.has_most(name):
                names.append(name)
        return names

    def _is_scaled_by_others(self, name: str) -> bool:
        """It may have been scaled in while it had no traffic, so it gets the traffic back in steps."""
        autoscaler = self._changes[name].autoscaler
        return bool(autoscaler and not autoscaler.ours)

    def _plan_canary(self, origin: Shares, target: Shares, newcomers: list[str]) -> CanaryStep | None:
        settings = self._endpoint.canary
        if not (settings and origin and newcomers):
            return None
        longest = Progress(origin, target, {**origin, **target}).tags().values()
        if any(len(text or "") > traffic.MAX_TAG_LENGTH for text in longest):
            raise RefusalError(
                f"{self._name}: A canary is recorded in tags of {traffic.MAX_TAG_LENGTH} characters, and the names of "
                "these deployments do not fit. Move the traffic of fewer deployments at once."
            )
        originals = {copy: name for name, copy in self._canary_proofs.items()}
        judged = {name: self._changes.get(originals.get(name, name)) for name in sorted(newcomers)}
        gates = {name: item.resolved.declared.gate if item else None for name, item in judged.items()}
        inputs = [item.inputs for item in judged.values() if item]
        progress = self._route.progress
        goes_on = progress and origin == self._route.origin and progress.target == target and self._is_as_it_began()
        return CanaryStep(settings, origin, target, gates, inputs, progress if goes_on else None)

    def _is_as_it_began(self) -> bool:
        """A canary starts again when a deployment in it is to get more than instances or tags."""
        deployments = self._snapshot.deployments
        copies = all(
            proof.is_up_to_date(deployments.get(copy), self._changes[name])
            for name, copy in self._canary_proofs.items()
        )
        new = [step for item in self._new if item.name in self._target for step in item.steps()]
        unproven = [name for name, steps in self._before.items() if steps and self._changes[name].is_risky]
        return copies and not unproven and all(step.action == "patch" and step.instances_added >= 0 for step in new)

    def _move_traffic(self) -> Iterator[Step]:
        way, live = self._route, self._snapshot.live
        current, mirror = way.origin, way.mirror
        if live and (self._target != current or way.wanted_mirror != mirror):
            require_ours(self._snapshot, None, live, "move the traffic of")
            refuse_during_another_canary(self._snapshot)
        if self._canary:
            yield self._canary
            current = self._target
            mirror = {} if mirror.keys() & current.keys() else mirror
        for name in self._canary_proofs:
            item = self._changes[name]
            yield from self._once_proved(item, item.steps())
            if (gate := item.resolved.declared.gate) and not self._is_scaled_by_others(name):
                yield item.gate_step(gate)
        if again := self._plan_canary(
            current, way.wanted, list(filter(self._is_scaled_by_others, self._canary_proofs))
        ):
            yield again
            current = way.wanted
        if (current, mirror) != (way.wanted, way.wanted_mirror):
            properties = {**way.declared, **({"traffic": way.wanted} if current != way.wanted else {})}
            before = live and combine(live, {"properties": {"traffic": current, "mirrorTraffic": mirror}})
            tags = {} if way.trusted is None or current == way.wanted else {"tags": traffic.trusted_tag(way.wanted)}
            yield WriteStep("update", live=before, patch={"properties": properties, **tags})

    def _completion(self) -> Iterator[Step]:
        deployments = self._snapshot.deployments
        for name, steps in self._after.items():
            yield from self._once_proved(self._changes[name], steps)
        for name, item in self._changes.items():
            if not self._is_settled(name):
                yield from self._autoscale(item)
        yield from map(MonitorStep, self._removals.values())
        for name in sorted(self._settings.keys() - self._changes.keys() - self._removals.keys()):
            if floors.is_held(setting := self._settings[name]) and self._snapshot.monitor.may_delete(setting):
                yield MonitorStep(floors.write(self._name, name, setting, floors.released(setting)))
        copies = [*self._canary_proofs.values(), *(name for name in self._originals if name in self._route.origin)]
        yield from (WriteStep("delete", name, deployments.get(name)) for name in copies)
        for name in (item.name for item in self._endpoint.deployments if item.state == "absent"):
            if name in deployments and name not in self._originals:
                require_ours(self._snapshot, name, deployments[name], "delete")
                yield WriteStep("delete", name, deployments[name])

    def _is_moved(self, name: str) -> bool:
        return name in self._canary_proofs or self._route.gains(name) or self._route.loses(name)

    def _is_settled(self, name: str) -> bool:
        """Whether the preparation leaves it as it will stay."""
        if self._is_moved(name):
            return False
        if name in self._before:
            return not (self._changes[name].is_risky or self._after[name])
        return name not in self._after

    def _scaling(self, steps: list[WriteStep]) -> Iterator[Step]:
        """An autoscale setting that is no longer declared goes before a count is written, or it would undo that."""
        for step in steps:
            if step.instances_added and step.deployment in self._removals:
                del self._settings[str(step.deployment)]
                yield MonitorStep(self._removals.pop(step.deployment))
            yield step

    def _hold_autoscalers(self) -> Iterator[Step]:
        way = self._route
        for name, live in self._snapshot.deployments.items():
            item, count = self._changes.get(name), at(live, *COUNT) or 0
            floor = count if self._canary and way.loses(name) else 0
            if item and item.autoscaler and item.autoscaler.ours and (way.gains(name) or name in self._canary_proofs):
                floor = item.instances_at_peak
                if (
                    way.has_most(name) and name not in self._canary_proofs
                ):  # a rollback waits only for what it needs now
                    floor = min(floor, round(count * way.wanted[name] / way.origin[name]))
            setting = self._settings.get(name)
            if setting and is_ours(setting, self._snapshot.site) and (held := floors.held(setting, floor)) != setting:
                self._settings[name] = held
                can_wait = way.is_rollback and not self._canary
                yield MonitorStep(floors.write(self._name, name, setting, held), can_wait)
            if item and floor > count:
                yield item.scaled_to(floor)

    def _autoscale(self, item: Change, can_wait: bool = False) -> Iterator[Step]:
        declared, setting = item.resolved.declared, self._settings.get(item.name)
        if not declared.autoscale or self._snapshot.monitor.settings_problem:
            return
        settings = {item.name: floors.released(setting)} if setting else {}
        monitored = dataclasses.replace(self._snapshot.monitor, settings=settings)
        writes = autoscale.plan(monitored, self._endpoint, declared, item.live, item.report["worker_count"])
        if setting and floors.is_held(setting) and not writes:
            writes = [floors.write(self._name, item.name, setting, settings[item.name])]
        yield from (MonitorStep(write, can_wait) for write in writes)

    def _warnings(self) -> Iterator[str]:
        way, deployments = self._route, self._snapshot.deployments
        for name, item in self._changes.items():
            yield from (*item.resolved.definition.warnings, *item.warnings)
            serves = name in way.origin and name in way.wanted
            if serves and item.unproven and name not in self._proved and item.resolved.declared.prove:
                yield (
                    f"{self._name}/{name} has traffic and no gate, so callers are the first to meet its new "
                    f"{', '.join(map(label, item.unproven))}. To have such a change proved first, add a `gate`."
                )
            if way.gains(name) and not way.has_most(name) and not item.resolved.declared.load:
                yield from self._too_small(item)
        in_use = {*(item.name for item in self._endpoint.deployments), *way.wanted, *way.wanted_mirror}
        for name in sorted(deployments.keys() - in_use - self._originals.keys()):
            if is_ours(deployments[name], self._snapshot.site):
                state = "When its traffic has moved, it" if name in way.origin else "It has no traffic, but"
                yield (
                    f"{self._name}/{name} was created by this role, and is not in the inventory. {state} is still "
                    f"billed. To delete it, add {{name: {name}, state: absent}} to the deployments."
                )

    def _too_small(self, item: Change) -> Iterator[str]:
        def slots(deployment: Json | None) -> int:
            return capacity.concurrency_of(deployment) * int(at(deployment, *COUNT) or 1)

        share, new = self._route.wanted[item.name], slots(patched(item.live, item.patch))
        old = sum(slots(self._snapshot.deployments.get(name)) for name in self._route.origin)
        if new < old * share // 100:
            yield (
                f"{self._name}/{item.name} gets {share}% of the traffic, but handles only {new} request(s) at once, "
                f"where the endpoint now handles {old}. Callers may get HTTP 429. Give it a `load`."
            )
