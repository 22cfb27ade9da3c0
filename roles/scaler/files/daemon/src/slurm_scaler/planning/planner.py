"""One round's decisions, as a pure function of a snapshot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .. import hostlist
from ..demand.estimate import Demand, Supply, estimate
from ..slurm.model import Cluster, Node, Shape
from ..state import Memory
from . import marks, members, outsiders, placeholders, shape
from .actions import (
    Action,
    Drain,
    Label,
    Protect,
    Remove,
    RenewLease,
    ReportWorkload,
    Resume,
    SetDesired,
    Target,
)
from .members import Member, Standing
from .snapshot import Pool, Snapshot

LEASE_RENEWAL_SECONDS = 60
LEASE_SECONDS = 180
_RETRY_REFUSED_REMOVAL_SECONDS = 300
_LEAK_SUSPECTED_SECONDS = 900


@dataclass(frozen=True)
class Plan:
    actions: tuple[Action, ...]
    warnings: tuple[str, ...]
    members: tuple[Member, ...]
    shape: Shape
    demand: Demand
    workload: int
    memory: Memory  # what to remember from this snapshot


def plan(snapshot: Snapshot, pool: Pool, memory: Memory) -> Plan:
    return _Planner(snapshot, pool, memory).plan()


def demand_from_slurm(cluster: Cluster, pool: Pool, partition_features: frozenset[str] | None, now: float) -> Demand:
    """Demand without a look at the cloud. Booting nodes are unknown, and placeholders tell the maximum."""
    slots = placeholders.in_cluster(cluster)
    elastic = [
        node
        for node in cluster.nodes.values()
        if node.dynamic and node.up and pool.partition in node.partitions and node.name not in pool.stable_nodes
    ]
    labelled = [node for node in elastic if marks.instance_of(node)]
    registered = labelled if slots else elastic
    supply = Supply(
        pool.partition,
        shape.least_of(registered or slots) or shape.expected(pool, None, partition_features),
        elastic=frozenset(node.name for node in registered),
        resumable=frozenset(node.name for node in labelled if (marks.hold_on(node) or [None])[0] is marks.Hold.IDLE),
        maximum=len(slots) or None,
    )
    return estimate(cluster, supply, pool.job_wait_time, now)


def other_scaler(cluster: Cluster, host: str, now: float) -> str | None:
    """The host of another scaler that is at work on this cluster."""
    leases = filter(None, map(marks.lease_on, placeholders.in_cluster(cluster)))
    return next((holder for holder, at in leases if holder != host and abs(now - at) < LEASE_SECONDS), None)


class _Planner:
    def __init__(self, snapshot: Snapshot, pool: Pool, memory: Memory) -> None:
        self._snapshot = snapshot
        self._cluster = snapshot.cluster
        self._group = snapshot.fleet.group
        self._now = snapshot.now
        self._pool = pool

        self._members = members.assess(snapshot, pool, memory)
        self._outsiders = outsiders.find(snapshot, pool, self._members)
        self._staying = [member for member in self._members if member.standing is not Standing.LEAVING]
        self._memory = self._updated(memory)
        self._shape = self._memory.shape or shape.expected(pool, snapshot.fleet.flavor, snapshot.partition_features)
        self._maximum = self._nodes_that_slurm_has_room_for()
        supply = Supply(
            pool.partition,
            self._shape,
            elastic=frozenset(member.node.name for member in self._members if member.node),
            resumable=frozenset(member.name for member in self._having(Standing.DRAINED)),
            booting=len(self._having(Standing.BOOTING)),
            maximum=max(self._maximum - sum(map(self._is_held_out, self._having(Standing.LEFT_ALONE))), 0),
        )
        self._demand = estimate(self._cluster, supply, pool.job_wait_time, self._now)
        self._doomed = self._having(Standing.FAULTY, Standing.CONDEMNED)

    def plan(self) -> Plan:
        in_use = [member for member in self._staying if member.node and not self._is_unused(member.node)]
        workload = len(in_use) + self._demand.booting_needed + self._demand.nodes_needed
        if rival := other_scaler(self._cluster, self._snapshot.host, self._now):
            actions, warnings = [], [f"standing by, because the scaler on {rival} is at work on this cluster"]
        else:
            reason = f"{_count(len(in_use), 'elastic node')} in use, {workload - len(in_use)} more wanted"
            actions, warnings = [*self._actions(), ReportWorkload(reason, workload)], list(self._warnings())
        return Plan(
            tuple(actions), tuple(warnings), tuple(self._members), self._shape, self._demand, workload, self._memory
        )

    def _actions(self) -> Iterator[Action]:
        labels = list(self._labels())
        resumes, drains, idle = self._drain_or_resume()
        resize = self._resize()
        # Protection before any resize, since the group may refuse it during an activity.
        yield from self._protect()
        yield from resize
        yield from labels
        yield from resumes
        early = any(not member.id for member in self._having(Standing.IDLE))  # it joined before it got an ID
        yield from self._renew_lease(prompt=bool(self._cluster.waiting and (labels or resumes or early)))
        if self._snapshot.partition_features is not None:
            yield from placeholders.reconcile(self._cluster, self._shape, self._maximum)
        if self._view_is_plausible():
            yield from drains
            if not resize:  # the group does one thing at a time, and jobs come first
                yield from self._remove(idle)
            yield from self._settle_lost_nodes()

    def _labels(self) -> Iterator[Action]:
        for member in self._staying:
            node = member.node
            if node and member.id and member.standing is not Standing.LEFT_ALONE:
                labelled = marks.labelled_instance(node)
                if labelled != member.id and (labelled or not node.extra):
                    yield Label("it has joined Slurm", node.name, member.id)

    def _protect(self) -> Iterator[Action]:
        exposed = tuple(
            member.id
            for member in self._staying
            if _in_service(member) and not member.instance.protected and not member.instance.added_by_hand
        )
        if exposed:
            yield Protect("so that the group never picks a victim itself", exposed)

    def _drain_or_resume(self) -> tuple[list[Action], list[Action], list[Target]]:
        """Lets go of as many idle members as the minimum allows, those already drained first."""
        spare = len(self._staying) - len(self._doomed) - self._group.minimum if self._group.enabled else 0
        resumes: list[Action] = []
        drains: list[Action] = []
        removable: list[Target] = []
        for member in self._having(Standing.DRAINED):
            if why := self._why_resume(member, spare):
                resumes.append(Resume(why, member.name))
            else:
                spare -= 1
                reason = f"idle for {self._pool.idle_time:g} s or more"
                removable.append(Target(member.id, member.name, member.name, reason))
        for member in sorted(self._having(Standing.IDLE), key=self._idle_for, reverse=True):
            awaited = member.name in self._demand.nodes_awaited
            if spare > 0 and _in_service(member) and not awaited and self._idle_for(member) >= self._pool.idle_time:
                spare -= 1
                drains.append(Drain(f"idle for {self._idle_for(member):.0f} s", member.name, member.id))
        return resumes, drains, removable

    def _why_resume(self, member: Member, spare: int) -> str | None:
        if member.node and marks.hold_on(member.node) != (marks.Hold.IDLE, member.id):
            return "it was held for a server that it no longer is"
        if member.name in self._cluster.occupied:
            return "a job reached it before the drain"
        if member.name in self._demand.nodes_awaited:
            return "a waiting job needs it"
        if spare <= 0:
            return "the group is at its minimum" if self._group.enabled else f"the group is {self._group.status}"
        return None

    def _resize(self) -> list[Action]:
        group, staying = self._group, len(self._staying)
        needed = self._demand.nodes_needed if self._snapshot.partition_features is not None else 0
        # Doomed members do not count toward the minimum, or at the minimum they could never be replaced.
        wanted = max(staying - len(self._doomed) + needed, group.minimum) + len(self._doomed)
        wanted = max(min(wanted, self._maximum), min(staying, group.maximum), group.minimum)
        if wanted > max(group.desired, staying) and group.enabled:
            jobs = sum(verdict.new_nodes > 0 for verdict in self._demand.verdicts)
            reason = f"{_count(needed, 'more node')} needed for {_count(jobs, 'waiting job')}"
            reason = reason if needed else "to replace a faulty member"
            return [SetDesired(reason, group.desired, wanted)]
        if wanted < group.desired and self._lowering_is_safe():
            return [SetDesired("the group would launch servers that no job needs", group.desired, wanted)]
        return []

    def _lowering_is_safe(self) -> bool:
        """A lower number only cancels launches if none is under way and there is no victim to be picked."""
        removing = len(self._staying) < len(self._members)
        instances = (member.instance for member in self._staying)
        shielded = all(item.protected or item.added_by_hand or "STANDBY" in item.life_cycle for item in instances)
        return shielded and (removing or not self._group.scaling)

    def _remove(self, idle: list[Target]) -> Iterator[Action]:
        if self._group.scaling or not self._group.enabled:
            return
        doomed = [
            Target(m.id, m.name, m.node.name if m.node else None, m.detail, faulty=m.standing is Standing.FAULTY)
            for m in self._doomed
            if _in_service(m) and m.name not in self._cluster.occupied
        ]
        targets = [target for target in doomed + idle if target.instance_id not in self._memory.removal_refused_at]
        targets = targets[: max(len(self._staying) - self._group.minimum, 0)]
        if targets:
            yield Remove.of(*targets)

    def _settle_lost_nodes(self) -> Iterator[Action]:
        for member in self._having(Standing.FAULTY):
            if member.node and self._snapshot.fleet.is_gone(member.id):
                yield from outsiders.set_down(member.node, member.id)
        for node in self._outsiders:
            yield from outsiders.settle(node, self._snapshot)

    def _renew_lease(self, prompt: bool) -> Iterator[Action]:
        slots = placeholders.in_cluster(self._cluster)
        if slots:
            host, at = marks.lease_on(slots[0]) or ("", 0)
            text = marks.lease(self._snapshot.host, self._now)
            if prompt:
                yield RenewLease("so that Slurm starts jobs on the new nodes now", slots[0].name, text)
            elif host != self._snapshot.host or abs(self._now - at) >= LEASE_RENEWAL_SECONDS:
                yield RenewLease("to show that this scaler is at work", slots[0].name, text)

    def _warnings(self) -> Iterator[str]:
        group, pool = self._group, self._pool
        if not group.enabled:
            yield f"the group is {group.status}, so it neither grows nor shrinks. {group.detail}".strip()
        if self._snapshot.partition_features is None:
            yield f"partition {pool.partition} takes in no new node, so none is bought; `scaler preflight` has the mend"
        if self._maximum < group.maximum:
            yield (
                f"Slurm has room for {self._maximum} of the group's {group.maximum} nodes; set "
                f"MaxNodeCount={placeholders.slots_needed(self._other_nodes(), group.maximum)} in slurm.conf"
            )
        if not self._view_is_plausible():
            yield "Slurm lists none of slurm.stable-nodes, so its answer is not trusted and nothing is removed"
        elif absent := pool.stable_nodes - self._cluster.nodes.keys():
            yield f"Slurm does not list the stable nodes {hostlist.fold(absent)}"
        for member in self._having(Standing.LEFT_ALONE, Standing.AILING):
            yield f"{member.name} is {member.standing.value}: {member.detail}"
        for member in self._having(Standing.IDLE):
            if member.name in self._demand.nodes_only_named and self._idle_for(member) >= pool.idle_time:
                yield f"{member.name} is idle, and kept only because a job that cannot start yet names it"
        if self._doomed and group.minimum == group.maximum:
            yield f"{self._doomed[0].name} cannot be replaced, because the group's minimum equals its maximum"
        for instance_id, at in self._memory.removed_at.items():
            if self._now - at > _LEAK_SUSPECTED_SECONDS:
                yield f"server {instance_id} still exists after its removal, and is billed; look at it in ECS"
        yield from filter(None, (outsiders.warning(node, self._snapshot) for node in self._outsiders))

    def _updated(self, memory: Memory) -> Memory:
        listed = {member.id for member in self._members}
        fleet, configuration_id = self._snapshot.fleet, self._group.configuration_id
        working = self._having(Standing.BUSY, Standing.IDLE, Standing.DRAINED)
        registered = shape.least_of(
            [member.node for member in working if member.node and member.instance.configuration_id == configuration_id]
        )
        # Declaring other features says that the nodes have changed, as a new configuration does.
        origin = " ".join([configuration_id, *sorted(self._pool.features)])
        return Memory(
            shape=registered or (memory.shape if memory.shape_origin == origin else None),
            shape_origin=origin,
            protected=memory.protected & listed,
            troubled_since={
                member.id: min(memory.troubled_since.get(member.id, self._now), self._now)
                for member in self._members
                if member.troubled and member.id
            },
            removed_at={key: at for key, at in memory.removed_at.items() if key in listed or not fleet.is_gone(key)},
            removal_refused_at={
                key: at
                for key, at in memory.removal_refused_at.items()
                if abs(self._now - at) < _RETRY_REFUSED_REMOVAL_SECONDS
            },
        )

    def _nodes_that_slurm_has_room_for(self) -> int:
        room = (self._cluster.config.max_node_count - self._other_nodes()) // 2
        return max(min(self._group.maximum, room), 0)

    def _other_nodes(self) -> int:
        return placeholders.count_other_nodes(self._cluster, {m.node.name for m in self._members if m.node})

    def _view_is_plausible(self) -> bool:
        stable = self._pool.stable_nodes
        return not stable or not stable.isdisjoint(self._cluster.nodes)

    def _is_held_out(self, member: Member) -> bool:
        """It takes a place in the group, and no job, for as long as someone else decides."""
        node = member.node
        return node is None or not node.up or node.drained or node.name in self._cluster.reserved_now

    def _is_unused(self, node: Node) -> bool:
        return node.name not in self._cluster.occupied and node.name not in self._demand.nodes_awaited

    def _idle_for(self, member: Member) -> float:
        times = (member.node.last_busy_at, member.node.started_at) if member.node else ()
        return self._now - (next(filter(None, times), None) or self._now)

    def _having(self, *standings: Standing) -> list[Member]:
        return [member for member in self._members if member.standing in standings]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _in_service(member: Member) -> bool:
    return bool(member.id) and member.instance.life_cycle == "INSERVICE"
