"""Which members to drain, resume and remove."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from . import growing, marks, outsiders
from .actions import Action, Drain, Fence, Remove, Resume, Target
from .members import Member, Standing
from .need import Need
from .situation import Situation

# So many dead nodes at once point to the network or to Slurm, and they may all come back.
_MANY_DEAD = 3
_MANY_DEAD_SHARE = 1 / 3
_THEN_REMOVE_SHARE = 0.1
_THEN_REMOVE_EVERY_SECONDS = 300
_OUTDATED = "idle, and of an earlier configuration"


@dataclass
class IdlePlan:
    resumes: list[Action] = field(default_factory=list)
    drains: list[Action] = field(default_factory=list)
    removable: list[Target] = field(default_factory=list)
    wanted: set[str] = field(default_factory=set)  # IDs of the spares, and of those that the minimum keeps


def plan_idle(situation: Situation, need: Need) -> IdlePlan:
    """Lets go of as many idle members as the minimum allows: those already drained first, then outdated ones."""
    plan, idle_time = IdlePlan(), situation.pool.idle_time
    surplus = len(situation.staying) - len(situation.doomed) - situation.group.minimum
    if need.retiring:  # at the minimum, a node that works goes only once its successor does
        surplus -= len(situation.having(Standing.BOOTING))
    nothing_may_go = _why_nothing_may_go(situation)
    retiring = {member.name for member in need.retiring}
    for member in situation.having(Standing.DRAINED):
        if why := _why_resume(situation, need, member, 0 if nothing_may_go else surplus):
            plan.resumes.append(Resume(why, member.name))
            if surplus <= 0 or member.name in need.spares:
                plan.wanted.add(member.id)
        else:
            surplus -= 1
            reason = _OUTDATED if member.name in retiring else f"idle for {idle_time:g} s or more"
            plan.removable.append(Target(member.id, member.name, member.name, reason))
    for member in sorted(
        situation.having(Standing.IDLE), key=lambda m: (m.name not in retiring, -situation.idle_for(m))
    ):
        idle_for = situation.idle_for(member)
        is_due = idle_for >= idle_time or member.name in retiring or situation.is_unused_too_long(member)
        if surplus <= 0 or member.name in need.spares:
            plan.wanted.add(member.id)
        elif is_due and member.name not in need.awaited and member.in_service:
            surplus -= 1
            if not nothing_may_go:
                reason = _OUTDATED if member.name in retiring else f"idle for {idle_for:.0f} s"
                plan.drains.append(Drain(reason, member.name, member.id))
    return plan


def remove(situation: Situation, idle: list[Target]) -> Iterator[Action]:
    if situation.group.scaling or not situation.group.enabled or _why_nothing_may_go(situation):
        return
    refused = situation.memory.removal_refused_at
    empty = [
        m for m in situation.doomed if m.in_service and m.name not in situation.cluster.occupied and m.id not in refused
    ]
    spared = {member.id for member in [m for m in empty if m.looks_dead][_dead_allowance(situation) :]}
    targets = [
        Target(m.id, m.name, m.node.name if m.node else None, m.detail, m.standing is Standing.FAULTY, m.looks_dead)
        for m in empty
        if m.id not in spared
    ]
    targets += [target for target in idle if target.instance_id not in refused]
    if targets := targets[: max(len(situation.staying) - situation.group.minimum, 0)]:
        yield Remove.of(situation.pool.name, *targets)


def fence(situation: Situation) -> Iterator[Action]:
    """Keeps jobs off nodes whose server is gone or going."""
    for member in situation.having(Standing.FAULTY, Standing.LEAVING):
        node = member.node
        if node and situation.snapshot.is_gone(member.id) and (member.standing is Standing.FAULTY or not node.drained):
            yield from outsiders.set_down(node, member.id)
        elif node and member.id in situation.memory.removed_at and not node.drained and not node.down:
            yield Fence("it registered while its server was being deleted", node.name, member.id)
    for member in situation.having(Standing.CONDEMNED):
        if member.node and marks.hold_on(member.node) != (marks.Hold.REMOVING, member.id):
            yield Fence(member.detail, member.name, member.id)


def many_look_dead(situation: Situation) -> bool:
    dead = sum(member.looks_dead for member in situation.staying)
    return dead >= _MANY_DEAD and dead > _MANY_DEAD_SHARE * len(situation.staying)


def _dead_allowance(situation: Situation) -> int:
    if not many_look_dead(situation):
        return len(situation.staying)
    rested = abs(situation.now - situation.memory.brakes.dead_removed_at) >= _THEN_REMOVE_EVERY_SECONDS
    return max(int(_THEN_REMOVE_SHARE * len(situation.staying)), 1) if rested else 0


def _why_nothing_may_go(situation: Situation) -> str | None:
    if situation.snapshot.orders.paused:
        return "scale-in is paused"
    if not situation.group.enabled and not situation.cancelling:
        return f"the group is {situation.group.status}"
    return None


def _why_resume(situation: Situation, need: Need, member: Member, surplus: int) -> str | None:
    if member.node and marks.hold_on(member.node) != (marks.Hold.IDLE, member.id):
        return "its host name now belongs to a new server"
    if member.name in situation.cluster.occupied:
        return "a job reached it before the drain"
    if member.name in need.awaited:
        return f"job {growing.name_jobs([need.awaited[member.name]], situation.cluster)} needs it"
    if member.name in need.spares:
        return "it is wanted as a spare"
    return None if surplus > 0 else _why_nothing_may_go(situation) or "the group is at its minimum"
