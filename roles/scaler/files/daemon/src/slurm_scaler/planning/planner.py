"""One round's decisions, as a pure function of a snapshot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..demand.estimate import Demand
from ..slurm.model import Node
from ..state import Memory
from . import concerns, growing, lease, marks, need, outsiders, placeholders, shrinking, stalls
from .actions import Action, Label, Protect, ReportWorkload
from .members import Standing
from .need import Need
from .rules import Rules
from .situation import Situation
from .snapshot import Snapshot

_AT_REST = (Standing.IDLE, Standing.LEFT_ALONE)


@dataclass(frozen=True)
class PoolPlan:
    situation: Situation
    need: Need
    report: ReportWorkload
    growth_limit: str | None


@dataclass(frozen=True)
class Plan:
    actions: tuple[Action, ...]
    warnings: tuple[str, ...]
    pools: tuple[PoolPlan, ...]
    demand: Demand
    at_rest_for: float  # unless a job arrives, nothing is due before then
    memory: Memory  # what to remember from this snapshot

    @property
    def expects_nodes(self) -> bool:
        return any(pool.situation.having(Standing.BOOTING) for pool in self.pools)

    @property
    def growth_limit(self) -> str | None:
        limited = (pool for pool in self.pools if pool.growth_limit)
        return "; ".join(pool.situation.pool.about(pool.growth_limit or "") for pool in limited) or None


def plan(snapshot: Snapshot, rules: Rules, memory: Memory) -> Plan:
    cluster, now, paused = snapshot.cluster, snapshot.now, snapshot.orders.paused == "everything"
    other_nodes = placeholders.count_other_nodes(snapshot.unmatched)
    situations = _situations(snapshot, rules, memory, other_nodes)
    resumed = any(memory.of(each.group.id).brakes.lifted_at != snapshot.orders.resumed_at for each in situations)
    old_stalls = {} if resumed else memory.stalls
    demand, reachable = need.of_the_queue(situations, stalls.shelved(old_stalls, now))
    ready = frozenset() if paused else reachable.ready
    changes = {
        "groups": {situation.group.id: situation.memory for situation in situations},
        "stalls": stalls.updated(old_stalls, cluster.waiting, ready, rules.start_timeout, now),
    }
    memory = memory.model_copy(update=changes)

    rival = snapshot.rival or lease.other_scaler(snapshot.slots, snapshot.host, now)
    standing_by = f"standing by, because {rival} is at work on this cluster" if rival else None
    pools = []
    for situation in situations:
        wanted = Need(situation, demand.shares[situation.pool.name], reachable.nodes_awaited)
        report = growing.report(situation, wanted, demand.nodes_awaited)
        pools.append(PoolPlan(situation, wanted, report, standing_by or growing.limit(situation, wanted)))

    strangers = outsiders.find(snapshot, rules)
    actions: list[Action] = []
    if not rival:
        actions += lease.renew(snapshot, prompt=False) if paused else _actions(snapshot, rules, pools, strangers)
        actions += (pool.report for pool in pools)
    warnings = [standing_by] if standing_by else concerns.about(situations, demand, memory, other_nodes, strangers)
    return Plan(tuple(actions), tuple(warnings), tuple(pools), demand, min(map(_at_rest_for, pools)), memory)


def _situations(snapshot: Snapshot, rules: Rules, memory: Memory, other_nodes: int) -> list[Situation]:
    """Where Slurm's node table is too small for all pools, the cheaper ones get its room first."""
    room, situations = (snapshot.cluster.config.max_node_count - other_nodes) // 2, []
    for pool in rules.pools:
        situations.append(Situation(snapshot, rules, pool, memory.of(snapshot.fleets[pool.name].group.id), room))
        room -= situations[-1].maximum
    return situations


def _actions(snapshot: Snapshot, rules: Rules, pools: Sequence[PoolPlan], strangers: list[Node]) -> Iterator[Action]:
    situations = [pool.situation for pool in pools]
    labels = [label for situation in situations for label in _labels(situation)]
    idle = [shrinking.plan_idle(pool.situation, pool.need) for pool in pools]
    resumes = [resume for each in idle for resume in each.resumes]
    for situation in situations:
        yield from shrinking.fence(situation)
    yield from resumes
    early = any(not m.id for each in situations for m in each.having(Standing.IDLE))  # it joined before it got an ID
    yield from lease.renew(snapshot, prompt=bool(snapshot.cluster.waiting and (labels or resumes or early)))
    for pool in pools:
        # Protection before any resize, since the group may refuse it during an activity.
        yield from _protect(pool.situation)
        yield from growing.resize(pool.situation, pool.need)
    yield from labels
    if rules.keeps_placeholders:
        wanted = {s.pool.name: (s.shape, s.maximum) if s.joining_features is not None else None for s in situations}
        yield from placeholders.reconcile(snapshot.cluster, snapshot.slots, wanted)
    if concerns.is_plausible(snapshot.cluster, rules):
        for situation, each in zip(situations, idle):
            yield from each.drains
            yield from shrinking.remove(situation, each.removable)
        for node in strangers:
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
        yield Protect("so that the group never picks a victim itself", situation.pool.name, ids)


def _at_rest_for(pool: PoolPlan) -> float:
    situation, group = pool.situation, pool.situation.group
    settled = not group.scaling and group.desired == len(situation.members) and not situation.memory.removed_at
    if not settled or any(member.standing not in _AT_REST for member in situation.members) or pool.need.nodes:
        return 0
    left = (situation.pool.idle_time - situation.idle_for(member) for member in situation.having(Standing.IDLE))
    return min((seconds for seconds in left if seconds > 0), default=math.inf)
