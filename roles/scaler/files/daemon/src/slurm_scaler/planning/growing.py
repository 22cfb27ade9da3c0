"""The group's desired number.

It is lowered only while the group is paused. An enabled group may start a launch just as the number
falls, and would then delete the newcomer, whatever had begun to run on it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..demand.estimate import Share
from ..slurm.model import Cluster
from . import brakes
from .actions import Action, ReportWorkload, SetDesired, SetEnabled
from .brakes import Cause, Stop
from .need import Need
from .situation import Situation

_JOBS_NAMED = 5


def resize(situation: Situation, need: Need) -> list[Action]:
    if situation.is_foreign:
        return []
    if situation.cancelling:
        return _finish_cancelling(situation)
    group, pool, staying = situation.group, situation.pool.name, len(situation.staying)
    needed = 0 if situation.brake else need.nodes
    # Those on their way out do not count toward the minimum, or at the minimum they could never be replaced.
    outgoing = len(situation.doomed) + len(need.retiring)
    wanted = staying if situation.brake else max(staying - outgoing + needed, group.minimum) + outgoing
    wanted = max(min(wanted, situation.maximum), min(staying, group.maximum), group.minimum)
    if wanted > max(group.desired, staying) and not situation.brake and not situation.grows_by_policy:
        return [SetDesired(_why_more(need, situation.cluster), pool, group.desired, wanted)]
    launches_are_ours = situation.memory.serves_this_cluster or situation.memory.ordered
    if wanted < group.desired and group.enabled and launches_are_ours:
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


def stopped(situation: Situation, share: Share) -> Stop | None:
    """Why jobs wait and the pool does not grow, unless it is simply full of working nodes. `share` knows no limit."""
    if not share.nodes or situation.stop:
        return situation.stop if share.nodes else None
    if len(situation.staying) < situation.maximum and (
        stuck := brakes.why_stuck(situation.memory.brakes, situation.now)
    ):
        return stuck
    if len(situation.staying) + share.nodes <= situation.maximum:
        return None
    if situation.maximum < situation.group.maximum:
        return Stop(Cause.MAX_NODE_COUNT, f"Slurm has room for only {situation.maximum} nodes; raise MaxNodeCount")
    if unusable := situation.unusable:
        text = f"{unusable} of the group's {situation.maximum} servers take no jobs; see `scaler status`"
        return Stop(Cause.UNUSABLE_SERVERS, text)
    return None


def name_jobs(keys: Sequence[str], cluster: Cluster) -> str:
    """Each with the reason that Slurm gives for its waiting."""
    named = keys[:_JOBS_NAMED]
    reasons = {job.key: job.reason for job in cluster.waiting if job.key in named}
    rest = f" and {len(keys) - len(named)} more" if len(keys) > len(named) else ""
    return ", ".join(f"{key} ({reasons[key]})" for key in named) + rest


def _why_more(need: Need, cluster: Cluster) -> str:
    reasons = []
    if need.for_jobs:
        jobs = f"{count(len(need.jobs), 'waiting job')}: {name_jobs(need.jobs, cluster)}"
        reasons.append(f"{count(need.for_jobs, 'more node')} needed for {jobs}")
    if need.for_spares:
        reasons.append(f"{count(need.for_spares, 'spare node')} lacking")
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
