"""Servers that are billed without a job for longer than the scaler itself would keep them."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from ..slurm.model import Node
from . import marks
from .members import Kept, Member, Standing
from .situation import Situation
from .snapshot import Snapshot

_REMOVAL_SECONDS = 300


class Unused(NamedTuple):
    name: str
    cause: Kept
    detail: str


def unused_servers(situation: Situation) -> Iterator[Unused]:
    """Not the spares and the minimum, which the config asks for, nor servers that are not meant to come and go."""
    longest, memory = situation.rules.longest_unused(situation.pool), situation.memory
    for member in situation.members:
        usage = memory.usage.get(member.id)
        if not usage or usage.unused_since is None or situation.snapshot.is_gone(member.id):
            continue
        cause, detail = _why_it_stays(situation, member)
        grace = _REMOVAL_SECONDS if cause is Kept.NOT_REMOVED else 0
        if cause and situation.now - usage.unused_since >= longest + grace:
            yield Unused(member.name, cause, detail)
    for instance_id, at in memory.removed_at.items():
        if situation.now - at >= 3 * _REMOVAL_SECONDS and instance_id not in memory.usage:
            yield Unused(instance_id, Kept.NOT_REMOVED, "ECS has not confirmed its deletion; look at it in the console")


def _why_it_stays(situation: Situation, member: Member) -> tuple[Kept | None, str]:
    if member.kept is Kept.DRAIN:
        return member.kept, f"{member.detail}; resume it, or run `scaler remove {member.name}`"
    if member.standing is Standing.LEFT_ALONE:
        return member.kept, member.detail
    if member.name in situation.cluster.occupied:
        jobs = ", ".join(job.id for job in situation.cluster.placed if member.name in job.nodes)
        fix = f"`scontrol update nodename={member.name} state=down reason=stuck`"
        return Kept.COMPLETING, f"Slurm does not finish completing job {jobs}; check the epilog, or run {fix}"
    if situation.snapshot.orders.paused:
        return Kept.PAUSE, "the scaler is paused until `scaler resume`"
    if not situation.group.enabled and not situation.cancelling:
        return Kept.PAUSE, f"the group is {situation.group.status}; enable it in the console"
    if member.standing is Standing.IDLE and situation.policy_is_adding_nodes:
        return Kept.SLOW_POLICY, "its job waits for the group's policy to add more nodes; give the policy larger steps"
    return Kept.NOT_REMOVED, _why_not_removed(situation, member)


def _why_not_removed(situation: Situation, member: Member) -> str:
    if member.id in situation.memory.removal_refused_at:
        return "the cloud refuses to remove it; scaler.log has its answer"
    if situation.group.scaling:
        return "the group removes nothing until its present activity ends"
    if len(situation.staying) <= situation.group.minimum:
        return f"{member.detail}, and the group's minimum keeps it until a replacement can be bought"
    return "it could not be removed; the other warnings and errors say why"


def orphans(strangers: Sequence[Node], snapshot: Snapshot, being_removed: Container[str]) -> Iterator[Unused]:
    """Servers that were ours, until their group was taken out of the config or they were taken out of their group."""
    detail = (
        "it is in no group that the scaler serves; delete its server in the console, or add it to slurm.stable-nodes"
    )
    for node in strangers if not snapshot.unread else ():
        instance_id = marks.instance_of(node)
        exists = instance_id and instance_id not in being_removed and snapshot.servers.get(instance_id)
        if exists and node.name not in snapshot.cluster.occupied and marks.hold_on(node) is None:
            yield Unused(node.name, Kept.ORPHANED, detail)
