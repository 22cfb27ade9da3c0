"""Each server's idle clock.

Slurm's LastBusyTime cannot be one: a resume restarts it, and so does a restart of slurmctld 22.05.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from ..state import GroupMemory, Usage
from .members import HEALTHY, Member, Standing
from .snapshot import Snapshot


def updated(
    memory: GroupMemory, members: Sequence[Member], snapshot: Snapshot, last_look: float, ordered: int
) -> dict[str, Usage]:
    """Of the members that are new, the first `ordered` are those that we asked for."""
    result = {}
    for member in members:
        if not member.id:
            continue
        if not (usage := memory.usage.get(member.id)):
            usage = _first_seen(member, snapshot, ordered > 0, worked=member.id in memory.registered)
            ordered -= 1
        result[member.id] = _followed(usage, member, snapshot, last_look) if member.node else usage
    return result


def with_wanted(usages: Mapping[str, Usage], wanted: Container[str], now: float) -> dict[str, Usage]:
    """`wanted` are the spares and the minimum. A job may count on them, however long they have been idle."""
    result = dict(usages)
    for key, usage in usages.items():
        if usage.idle_since is not None and (key in wanted) != (usage.unused_since is None):
            result[key] = usage.model_copy(update={"unused_since": None if key in wanted else now})
    return result


def _first_seen(member: Member, snapshot: Snapshot, ordered: bool, worked: bool) -> Usage:
    now, node = snapshot.steady, member.node
    # Of the time before this, only Slurm knows.
    idle_for = max(snapshot.now - (node.last_busy_at or node.started_at or snapshot.now), 0) if node else 0
    return Usage(
        seen_at=now,
        ordered=ordered,
        joined=node is not None,
        idle_since=now - idle_for,
        unused_since=now,
        finished_job=worked,
    )


def _followed(usage: Usage, member: Member, snapshot: Snapshot, last_look: float) -> Usage:
    def on_the_steady_clock(slurm_time: float) -> float:
        return min(max(slurm_time - snapshot.clock_error, last_look), snapshot.steady)

    node, end = member.node, snapshot.last_job_ends.get(member.name)
    if not node or node.unreadable:
        return usage
    changes: dict[str, object] = {}
    if not usage.joined:
        changes.update(joined=True, idle_since=on_the_steady_clock(node.last_busy_at or snapshot.now))
    has_ended = end is not None and end != usage.last_job_end
    if node.name in snapshot.cluster.occupied:
        if usage.idle_since is not None:
            changes.update(had_job=True, idle_since=None, unused_since=None)
    elif has_ended or usage.idle_since is None:
        since = on_the_steady_clock(end) if end and has_ended else snapshot.steady
        changes.update(had_job=True, idle_since=since, unused_since=since)
    drained = member.standing is Standing.AILING and node.drained
    if drained != usage.drained:
        changes.update(drained=drained, drains=usage.drains + drained)
    if usage.drains and "had_job" in changes:
        changes.update(drains=0)
    if has_ended:
        changes.update(last_job_end=end)
    # An epilog, or a health check in it, may yet drain a node that is completing.
    if end and not usage.finished_job and member.standing in HEALTHY and "COMPLETING" not in node.state:
        changes.update(finished_job=True)
    return usage.model_copy(update=changes) if changes else usage
