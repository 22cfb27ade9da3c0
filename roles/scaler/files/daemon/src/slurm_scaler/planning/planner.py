"""One round's decisions, as a pure function of a snapshot."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..demand.estimate import Demand
from ..slurm.model import Shape
from ..state import Memory
from . import concerns, growing, lease, marks, outsiders, placeholders, shrinking
from .actions import Action, Label, Protect, ReportWorkload
from .members import Member, Standing
from .situation import Situation
from .snapshot import Pool, Snapshot

_AT_REST = (Standing.IDLE, Standing.LEFT_ALONE)


@dataclass(frozen=True)
class Plan:
    actions: tuple[Action, ...]
    warnings: tuple[str, ...]
    members: tuple[Member, ...]
    shape: Shape
    demand: Demand
    workload: int
    growth_limit: str | None
    at_rest_for: float  # unless a job arrives, nothing is due before then
    memory: Memory  # what to remember from this snapshot

    @property
    def expects_nodes(self) -> bool:
        return any(member.standing is Standing.BOOTING for member in self.members)


def plan(snapshot: Snapshot, pool: Pool, memory: Memory) -> Plan:
    situation = Situation(snapshot, pool, memory)
    demand, wanted = situation.demand, situation.cluster.occupied | situation.demand.nodes_awaited
    in_use = sum(member.node is not None and member.name in wanted for member in situation.staying)
    more = demand.booting_needed + demand.nodes_needed
    report = ReportWorkload(f"{growing.count(in_use, 'elastic node')} in use, {more} more wanted", in_use + more)

    limit, warnings = growing.limit(situation), list(concerns.about(situation))
    if rival := snapshot.rival or lease.other_scaler(snapshot.cluster, snapshot.host, snapshot.now):
        limit = f"standing by, because {rival} is at work on this cluster"
        actions, warnings = [], [limit]
    elif snapshot.orders.paused == "everything":
        actions = [*lease.renew(snapshot, prompt=False), report]
    else:
        actions = [*_actions(situation), report]
    return Plan(
        actions=tuple(actions),
        warnings=tuple(warnings),
        members=tuple(situation.members),
        shape=situation.shape,
        demand=demand,
        workload=report.value,
        growth_limit=limit,
        at_rest_for=_at_rest_for(situation),
        memory=situation.memory,
    )


def _actions(situation: Situation) -> Iterator[Action]:
    snapshot = situation.snapshot
    labels, idle, resize = list(_labels(situation)), shrinking.plan_idle(situation), growing.resize(situation)
    yield from shrinking.fence(situation)
    yield from idle.resumes
    early = any(not member.id for member in situation.having(Standing.IDLE))  # it joined before it got an ID
    yield from lease.renew(snapshot, prompt=bool(situation.cluster.waiting and (labels or idle.resumes or early)))
    # Protection before any resize, since the group may refuse it during an activity.
    yield from _protect(situation)
    yield from resize
    yield from labels
    if snapshot.partition_features is not None:
        yield from placeholders.reconcile(situation.cluster, situation.shape, situation.maximum)
    if situation.plausible:
        yield from idle.drains
        yield from shrinking.remove(situation, idle.removable)
        for node in situation.outsiders:
            yield from outsiders.settle(node, snapshot)


def _labels(situation: Situation) -> Iterator[Action]:
    for member in situation.staying:
        node = member.node
        if node and member.id and member.standing is not Standing.LEFT_ALONE:
            labelled = marks.labelled_instance(node)
            if labelled != member.id and (labelled or not node.extra):
                yield Label("it has joined Slurm", node.name, member.id)


def _protect(situation: Situation) -> Iterator[Action]:
    exposed = (member for member in situation.staying if member.in_service and not member.instance.protected)
    if ids := tuple(member.id for member in exposed if not member.instance.added_by_hand):
        yield Protect("so that the group never picks a victim itself", ids)


def _at_rest_for(situation: Situation) -> float:
    group = situation.group
    settled = not group.scaling and group.desired == len(situation.members) and not situation.memory.removed_at
    if not settled or any(m.standing not in _AT_REST for m in situation.members) or situation.demand.nodes_needed:
        return 0
    left = (situation.pool.idle_time - situation.idle_for(member) for member in situation.having(Standing.IDLE))
    return min((seconds for seconds in left if seconds > 0), default=math.inf)
