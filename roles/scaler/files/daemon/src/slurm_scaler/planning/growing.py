"""The group's desired number.

It is lowered only while the group is paused. An enabled group may start a launch just as the number
falls, and would then delete the new server, even if a job had started on it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..demand.estimate import PoolDemand
from ..slurm.model import Cluster
from ..wording import count
from . import growth_stops, launches
from .actions import Action, ReportWorkload, SetDesired, SetEnabled
from .growth_stops import GrowthStop, StopCause
from .need import Need
from .pool_view import PoolView

_JOBS_NAMED = 5


def resize(view: PoolView, need: Need) -> list[Action]:
    if view.is_foreign:
        return []
    if view.cancelling:
        return _finish_cancelling(view)
    group, pool, remaining = view.group, view.pool.name, len(view.remaining)
    needed = 0 if view.growth_stop else need.nodes
    # Servers that are to be removed do not count toward the minimum, or at the minimum they could never be replaced.
    outgoing = len(view.to_remove) + len(need.outdated)
    wanted = remaining if view.growth_stop else max(remaining - outgoing + needed, group.minimum) + outgoing
    wanted = max(min(wanted, view.maximum), min(remaining, group.maximum), group.minimum)
    if wanted > max(group.desired, remaining) and not view.growth_stop and not view.grows_by_policy:
        return [SetDesired(_why_more(need, view.cluster), pool, group.desired, wanted)]
    launches_are_ours = view.saved.serves_this_cluster or view.saved.requested
    if wanted < group.desired and group.enabled and launches_are_ours:
        # A group retries a failed launch without end, and removes nothing meanwhile.
        if launches.backoff_left(view.saved.launches, view.now):
            return [SetEnabled(f"to cancel launches that fail: {view.saved.launches.shortage_cause}", pool, False)]
        if not view.grows_by_policy and (not group.scaling or remaining < len(view.members)):
            return [SetEnabled("to cancel launches that no job needs", pool, False)]
    return []


def report(view: PoolView, need: Need, awaited: frozenset[str]) -> ReportWorkload:
    """Where a policy acts on the metric, the metric asks for no more nodes while growth is stopped."""
    kept = (view.cluster.occupied, awaited, need.spares)
    in_use = sum(m.node is not None and any(m.name in names for names in kept) for m in view.remaining)
    by_metric = view.rules.grows_by_metric
    shortfall = 0 if by_metric and view.growth_stop else need.nodes
    more = need.booting + shortfall
    reason = f"{count(in_use, 'cloud node')} in use, {more} more wanted"
    # What the policy has asked for is not listed at once, and must not be asked for again.
    unlisted = max(view.group.desired - len(view.members), 0)
    return ReportWorkload(reason, view.pool.name, in_use + more, max(shortfall - unlisted, 0) if by_metric else None)


def limit(view: PoolView, need: Need) -> str | None:
    """What keeps the queue from getting more nodes, if anything does."""
    group, wanted = view.group, len(view.remaining) + need.nodes
    if view.growth_stop:
        return view.growth_stop.text
    if not need.nodes:
        return None
    if wanted > view.maximum:
        bound = "the scaling group's maximum" if view.maximum == group.maximum else "the MaxNodeCount limit"
        return f"{bound} of {view.maximum} cloud nodes, while the queue could use {wanted}"
    if wanted > group.desired and view.grows_by_policy:
        return "the scaling group's policy, which has not reacted to the metric yet"
    if wanted > group.desired and group.scaling:
        return "the group's current scaling activity, which must end first"
    return None


def stopped(view: PoolView, pool_demand: PoolDemand) -> GrowthStop | None:
    """Why jobs wait and the pool does not grow, unless it is full of working nodes. `pool_demand` ignores limits."""
    if not pool_demand.nodes or view.growth_stop:
        return view.growth_stop if pool_demand.nodes else None
    if len(view.remaining) < view.maximum and (stuck := growth_stops.for_stuck_activity(view.saved.launches, view.now)):
        return stuck
    if len(view.remaining) + pool_demand.nodes <= view.maximum:
        return None
    if view.maximum < view.group.maximum:
        text = f"Slurm allows only {view.maximum} cloud nodes; raise MaxNodeCount in slurm.conf"
        return GrowthStop(StopCause.MAX_NODE_COUNT, text)
    if unusable := view.unusable:
        text = f"{unusable} of the scaling group's {view.maximum} servers cannot run jobs; see `scaler status`"
        return GrowthStop(StopCause.UNUSABLE_SERVERS, text)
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
        reasons.append(f"{count(need.for_spares, 'spare node')} missing")
    return ", and ".join(reasons) or f"to replace {'an outdated' if need.outdated else 'a failed'} server"


def _finish_cancelling(view: PoolView) -> list[Action]:
    group, pool = view.group, view.pool.name
    present = min(max(len(view.remaining), group.minimum), group.maximum)
    if group.scaling:
        return []  # an instance may yet come, and the number must not end up below the members
    if group.desired != present:
        return [SetDesired("to cancel the launches that have not finished", pool, group.desired, present)]
    return [SetEnabled("the unfinished launches have been cancelled", pool, True)]
