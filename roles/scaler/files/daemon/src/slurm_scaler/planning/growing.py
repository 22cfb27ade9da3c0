"""The group's desired number.

It is lowered only while the group is paused. An enabled group may start a launch just as the number
falls, and would then delete the newcomer, whatever had begun to run on it.
"""

from __future__ import annotations

from . import brakes
from .actions import Action, ReportWorkload, SetDesired, SetEnabled
from .need import Need
from .situation import Situation


def resize(situation: Situation, need: Need) -> list[Action]:
    if situation.cancelling:
        return _finish_cancelling(situation)
    group, pool, staying = situation.group, situation.pool.name, len(situation.staying)
    needed = 0 if situation.brake else need.nodes
    # Those on their way out do not count toward the minimum, or at the minimum they could never be replaced.
    outgoing = len(situation.doomed) + len(need.retiring)
    wanted = staying if situation.brake else max(staying - outgoing + needed, group.minimum) + outgoing
    wanted = max(min(wanted, situation.maximum), min(staying, group.maximum), group.minimum)
    if wanted > max(group.desired, staying) and not situation.brake and not situation.grows_by_policy:
        return [SetDesired(_why_more(need), pool, group.desired, wanted)]
    if wanted < group.desired and group.enabled:
        # A group retries a failed launch without end, and removes nothing meanwhile.
        if brakes.backoff_left(situation.memory.brakes, situation.now):
            return [SetEnabled(f"to cancel launches that fail: {situation.memory.brakes.short_of}", pool, False)]
        if not situation.grows_by_policy and (not group.scaling or staying < len(situation.members)):
            return [SetEnabled("to cancel launches that no job needs", pool, False)]
    return []


def report(situation: Situation, need: Need, awaited: frozenset[str]) -> ReportWorkload:
    """Where a policy acts on the metric, a brake must hold it back as it would us."""
    kept = (situation.cluster.occupied, awaited, need.spares)
    in_use = sum(m.node is not None and any(m.name in names for names in kept) for m in situation.staying)
    by_metric = situation.rules.grows_by_metric
    shortfall = 0 if by_metric and situation.brake else need.nodes
    more = need.booting + shortfall
    reason = f"{count(in_use, 'elastic node')} in use, {more} more wanted"
    # What the policy has asked for is not listed at once, and must not be asked for again.
    unlisted = max(situation.group.desired - len(situation.members), 0)
    return ReportWorkload(
        reason, situation.pool.name, in_use + more, max(shortfall - unlisted, 0) if by_metric else None
    )


def limit(situation: Situation, need: Need) -> str | None:
    """What stands between the queue and more nodes, if anything does."""
    group, wanted = situation.group, len(situation.staying) + need.nodes
    if situation.brake or not need.nodes:
        return situation.brake
    if wanted > situation.maximum:
        bound = "the group's maximum" if situation.maximum == group.maximum else "the room in Slurm's MaxNodeCount"
        return f"{bound} of {situation.maximum}, while the queue could use {wanted}"
    if wanted > group.desired and situation.grows_by_policy:
        return "the group's policy, which has yet to act on the metric"
    if wanted > group.desired and group.scaling:
        return "the group's present activity, which has to end first"
    return None


def _why_more(need: Need) -> str:
    reasons = [f"{count(need.for_jobs, 'more node')} needed for {count(need.jobs, 'waiting job')}"] * bool(
        need.for_jobs
    )
    reasons += [f"{count(need.for_spares, 'spare node')} lacking"] * bool(need.for_spares)
    return ", and ".join(reasons) or f"to replace {'an outdated' if need.retiring else 'a faulty'} member"


def _finish_cancelling(situation: Situation) -> list[Action]:
    group, pool = situation.group, situation.pool.name
    present = min(max(len(situation.staying), group.minimum), group.maximum)
    if group.scaling:
        return []  # an instance may yet come, and the number must not end up below the members
    if group.desired != present:
        return [SetDesired("to cancel launches", pool, group.desired, present)]
    return [SetEnabled("the launches are cancelled", pool, True)]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
