"""Servers that are billed without a job for longer than the scaler itself would keep them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .members import Kept, Member, Standing
from .situation import Situation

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
    if situation.snapshot.orders.paused:
        return Kept.PAUSE, "the scaler is paused until `scaler resume`"
    if not situation.group.enabled and not situation.cancelling:
        return Kept.PAUSE, f"the group is {situation.group.status}; enable it in the console"
    if member.standing is Standing.IDLE and situation.policy_is_adding_nodes:
        return Kept.SLOW_POLICY, "its job waits for the group's policy to add more nodes; give the policy larger steps"
    return Kept.NOT_REMOVED, "it could not be removed; see the warnings of `scaler status`"
