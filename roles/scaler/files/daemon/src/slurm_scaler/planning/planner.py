"""One round's decisions, as a pure function of a snapshot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..demand.estimate import Demand
from ..slurm.model import Node
from ..state import Memory, Stall
from . import billing, concerns, growing, lease, marks, need, outsiders, placeholders, shrinking, stalls, usage, weights
from .actions import Action, Label, Protect, ReportWorkload
from .billing import Unused
from .brakes import Cause, Stop
from .members import HEALTHY, Standing
from .need import Need
from .rules import Rules
from .shrinking import IdlePlan
from .situation import Situation
from .snapshot import Snapshot

_AT_REST = (Standing.IDLE, Standing.LEFT_ALONE)


@dataclass(frozen=True)
class PoolPlan:
    situation: Situation
    need: Need
    idle: IdlePlan
    report: ReportWorkload
    growth_limit: str | None
    stopped: Stop | None  # jobs wait, and the pool does not grow
    unused: tuple[Unused, ...]


@dataclass(frozen=True)
class Plan:
    actions: tuple[Action, ...]
    warnings: tuple[str, ...]
    unreadable: tuple[str, ...]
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
    other_nodes = placeholders.count_other_nodes(snapshot.unmatched)
    situations = _situations(snapshot, rules, memory, other_nodes)
    known_stalls, demand, reachable = _judge_the_queue(situations, memory)
    limited = snapshot.cluster.waiting and any(s.held_out or s.maximum < s.group.maximum for s in situations)
    unlimited = need.without_limits(situations, known_stalls) if limited else demand
    rival = snapshot.rival or lease.other_scaler(snapshot.slots, snapshot.host, snapshot.now)
    standing_by = Stop(Cause.STANDING_BY, f"standing by, because {rival} is at work on this cluster") if rival else None
    pools = [_plan_pool(situation, demand, reachable, unlimited, standing_by) for situation in situations]

    groups = {**(memory.groups if snapshot.unread else {}), **{s.group.id: s.memory for s in situations}}
    looked_at = snapshot.steady // 60 * 60
    memory = memory.model_copy(update={"groups": groups, "stalls": known_stalls, "looked_at": looked_at})

    strangers = outsiders.find(snapshot, rules)
    if orphans := () if rival else tuple(billing.orphans(strangers, snapshot, memory.being_removed)):
        pools[0] = replace(pools[0], unused=pools[0].unused + orphans)
    actions: list[Action] = []
    if not rival:
        paused = snapshot.orders.paused == "everything"
        actions += lease.renew(snapshot, prompt=False) if paused else _actions(snapshot, rules, pools, strangers)
        actions += (pool.report for pool in pools if not pool.situation.is_foreign)
    warnings = [standing_by.text] if standing_by else [*concerns.about(situations, memory, other_nodes, strangers)]
    warnings += (f"{each.name} is billed without a job: {each.detail}" for pool in pools for each in pool.unused)
    unreadable, at_rest_for = tuple(concerns.unreadable(snapshot)), min(map(_at_rest_for, pools))
    return Plan(tuple(actions), tuple(warnings), unreadable, tuple(pools), demand, at_rest_for, memory)


def _situations(snapshot: Snapshot, rules: Rules, memory: Memory, other_nodes: int) -> list[Situation]:
    """Where Slurm's node table is too small for all pools, the cheaper ones get its room first."""
    room, situations = (snapshot.cluster.config.max_node_count - other_nodes) // 2, []
    for pool in rules.pools:
        if pool.name in snapshot.unread:
            room -= sum(placeholders.pool_of(slot) == pool.name for slot in snapshot.slots)
        else:
            situations.append(Situation(snapshot, rules, pool, memory, room))
            room -= situations[-1].maximum
    return situations


def _judge_the_queue(situations: Sequence[Situation], memory: Memory) -> tuple[dict[str, Stall], Demand, Demand]:
    """The jobs' records, what the queue could use, and what it can get."""
    orders, now = situations[0].snapshot.orders, situations[0].now
    resumed = any(memory.of(each.group.id).brakes.lifted_at != orders.resumed_at for each in situations)
    before = {} if resumed or orders.paused == "everything" else memory.stalls
    demands = need.of_the_queue(situations, before)
    after = before if orders.paused == "everything" else stalls.updated(before, situations, *demands)
    # A job that has just been set aside must not buy or resume once more.
    if stalls.shelved(after, now).keys() - stalls.shelved(before, now).keys():
        demands = need.of_the_queue(situations, after)
    return (after, *demands)


def _plan_pool(
    situation: Situation, demand: Demand, reachable: Demand, unlimited: Demand, standing_by: Stop | None
) -> PoolPlan:
    name = situation.pool.name
    wanted = Need(situation, demand.shares[name], reachable.awaited_by)
    idle = shrinking.plan_idle(situation, wanted)
    situation.memory.usage = usage.with_wanted(situation.memory.usage, idle.wanted, situation.now)
    report = growing.report(situation, wanted, demand.nodes_awaited)
    if standing_by:
        return PoolPlan(situation, wanted, idle, report, standing_by.text, standing_by if wanted.for_jobs else None, ())
    stopped = growing.stopped(situation, unlimited.shares[name])
    limit = stopped.text if stopped else growing.limit(situation, wanted)
    return PoolPlan(situation, wanted, idle, report, limit, stopped, tuple(billing.unused_servers(situation)))


def _actions(snapshot: Snapshot, rules: Rules, pools: Sequence[PoolPlan], strangers: list[Node]) -> Iterator[Action]:
    situations = [pool.situation for pool in pools]
    labels = [label for situation in situations for label in _labels(situation)]
    resumes = [resume for pool in pools for resume in pool.idle.resumes]
    for situation in situations:
        yield from shrinking.fence(situation)
    if any(situation.having(*HEALTHY) for situation in situations):
        stable_weight = weights.of_stable_nodes(snapshot, rules)
        yield from (action for situation in situations for action in weights.adjust(situation, stable_weight))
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
        yield from placeholders.reconcile(
            snapshot.cluster, snapshot.slots, {**dict.fromkeys(snapshot.unread), **wanted}
        )
    if not concerns.why_implausible(snapshot.cluster, rules):
        for pool in pools:
            yield from pool.idle.drains
            yield from shrinking.remove(pool.situation, pool.idle.removable)
        for node in strangers:
            yield from outsiders.settle(node, snapshot, rules)


def _labels(situation: Situation) -> Iterator[Action]:
    for member in situation.staying:
        node = member.node
        if node and member.id and member.standing is not Standing.LEFT_ALONE:
            labelled = marks.labelled_instance(node)
            if labelled != member.id and (labelled or not node.extra):
                yield Label("it has joined Slurm", node.name, member.id)


def _protect(situation: Situation) -> Iterator[Action]:
    """Only what has joined, so that protection tells another cluster's scaler that a server is taken."""
    joined = (member for member in situation.staying if member.node and member.in_service)
    exposed = (member for member in joined if not member.instance.protected and not member.instance.added_by_hand)
    occupied, doomed = situation.cluster.occupied, (Standing.FAULTY, Standing.CONDEMNED)
    if ids := tuple(member.id for member in exposed if member.standing not in doomed or member.name in occupied):
        yield Protect("so that the group never picks a victim itself", situation.pool.name, ids)


def _at_rest_for(pool: PoolPlan) -> float:
    situation, group = pool.situation, pool.situation.group
    settled = not group.scaling and group.desired == len(situation.members) and not situation.memory.removed_at
    if not settled or any(member.standing not in _AT_REST for member in situation.members) or pool.need.nodes:
        return 0
    left = (situation.pool.idle_time - situation.idle_for(member) for member in situation.having(Standing.IDLE))
    return min((seconds for seconds in left if seconds > 0), default=math.inf)
