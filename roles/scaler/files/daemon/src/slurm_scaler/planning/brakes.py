"""When to stop buying: the cloud has nothing to sell, or what it sells does not boot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from ..cloud.model import Fleet, is_shortage
from ..state import BootFailure, Brakes, Usage
from .members import HEALTHY, Kept, Member, Standing
from .snapshot import Snapshot

_FIRST_BACKOFF_SECONDS = 300
_LONGEST_BACKOFF_SECONDS = 1800
_FORGET_SHORTAGES_SECONDS = 3 * 3600
_STUCK_SECONDS = 600
_PAUSE_MAY_LAND_SECONDS = 120  # after its request has timed out
_SAME_LAUNCH_SECONDS = 60


class Cause(Enum):
    """What can stop a pool from growing. The values are a metric's labels."""

    PAUSED = "paused"
    PROTECTED = "protected"
    FAILING_NODES = "failing-nodes"
    SHORTAGE = "shortage"
    GROUP_BUSY = "group-busy"
    GROUP_DISABLED = "group-disabled"
    FOREIGN_GROUP = "foreign-group"
    UNREADABLE_GROUP = "unreadable-group"
    PARTITION = "partition"
    POLICY = "policy"
    STANDING_BY = "standing-by"
    MAX_NODE_COUNT = "max-node-count"
    UNUSABLE_SERVERS = "unusable-servers"


class Stop(NamedTuple):
    cause: Cause
    text: str


def updated(
    old: Brakes, snapshot: Snapshot, fleet: Fleet, members: Sequence[Member], usage: Mapping[str, Usage], limit: int
) -> Brakes:
    brakes = old.model_copy()
    if snapshot.orders.resumed_at != brakes.lifted_at:
        brakes = Brakes(
            group_paused_at=old.group_paused_at,
            old_detail=old.old_detail,
            lifted_at=snapshot.orders.resumed_at,
            counted_after=max(map(_launched_at, members), default=0),
        )
    _watch_launches(brakes, fleet, members, usage, snapshot.steady)
    _note_boot_failures(brakes, members, usage, limit)
    if brakes.protected_by_holds and not any(member.kept is Kept.DRAIN for member in members):
        brakes.protected_because, brakes.protected_by_holds = "", False
    if limit and not brakes.protected_because:
        holds = _too_many_holds(brakes, members, usage, min(limit, fleet.group.maximum))
        brakes.protected_because = holds or _too_many_failures(brakes, members, limit)
        brakes.protected_by_holds = bool(holds)
    return brakes


def note_shortage(brakes: Brakes, cause: str, now: float) -> None:
    if not backoff_left(brakes, now):
        brakes.short_of, brakes.short_at, brakes.shortages = cause, now, brakes.shortages + 1


def backoff_left(brakes: Brakes, now: float) -> float:
    if not brakes.shortages:
        return 0
    length = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(brakes.shortages - 1, 10), _LONGEST_BACKOFF_SECONDS)
    return max(length - abs(now - brakes.short_at), 0)


def why_stuck(brakes: Brakes, now: float) -> Stop | None:
    if brakes.scaling_since is None or now - brakes.scaling_since < _STUCK_SECONDS:
        return None
    return Stop(Cause.GROUP_BUSY, "the group's present activity does not end; look at it in the console")


def why_no_growth(brakes: Brakes, now: float) -> Stop | None:
    if brakes.protected_because:
        because = brakes.protected_because
        return Stop(Cause.PROTECTED, f"protected mode, because {because}. Fix that, then run `scaler resume`")
    if backoff_left(brakes, now):
        return Stop(Cause.SHORTAGE, f"backing off, because the cloud could not launch: {brakes.short_of}")
    return None


def why_wait_for_new_nodes(brakes: Brakes, members: Sequence[Member], limit: int) -> Stop | None:
    """New nodes that have just failed may yet recover, so they stop purchases without tripping protected mode."""
    failing = [member for member in members if member.never_worked and member.standing is Standing.AILING]
    if failing and limit:
        since = _count_from(brakes, members)
        failing = [
            member for member in failing if _launched_at(member) > since and member.id not in brakes.boot_failures
        ]
        if failing and len(failing) + len(_failures_since(brakes, since)) >= limit:
            last = failing[-1]
            return Stop(Cause.FAILING_NODES, f"new nodes fail before they finish a job; of {last.name}, {last.detail}")
    return None


def _watch_launches(
    brakes: Brakes, fleet: Fleet, members: Sequence[Member], usage: Mapping[str, Usage], now: float
) -> None:
    group = fleet.group
    launched = [member for member in members if not member.instance.life_cycle.startswith("PENDING")]
    newest = max((usage[member.id].seen_at for member in launched if member.id), default=0)
    unfilled = group.desired > len(launched)
    if abs(now - brakes.short_at) > _FORGET_SHORTAGES_SECONDS or (newest > brakes.short_at and not unfilled):
        brakes.shortages = 0
    brakes.scaling_since = max(brakes.scaling_since or now, newest) if group.scaling else None
    if not unfilled or not group.detail:
        brakes.old_detail = group.detail

    if group.enabled and abs(now - (brakes.group_paused_at or 0)) > _PAUSE_MAY_LAND_SECONDS:
        brakes.group_paused_at = None
    if group.status == "ERROR" and (unfilled or is_shortage(group.detail)):
        cause = fleet.launch_failure or group.detail or "the group is in state ERROR"
        # Enabling a group that cannot reach its minimum only makes it fail again, so that waits for the back-off.
        if len(members) >= group.minimum or not backoff_left(brakes, now):
            note_shortage(brakes, cause, now)
            brakes.group_paused_at = now
    elif not unfilled or not group.enabled:
        brakes.unfilled_since = None
    else:
        brakes.unfilled_since = min(max(brakes.unfilled_since or now, newest), now)
        is_news = group.detail != brakes.old_detail and is_shortage(group.detail)
        cause = fleet.launch_failure or (group.detail if is_news else "")
        if cause or now - brakes.unfilled_since >= _STUCK_SECONDS:
            brakes.old_detail = group.detail
            note_shortage(brakes, cause or f"no instance came in {_STUCK_SECONDS // 60} minutes", now)


def _note_boot_failures(brakes: Brakes, members: Sequence[Member], usage: Mapping[str, Usage], limit: int) -> None:
    failures = dict(brakes.boot_failures)
    for member in members:
        joined_elsewhere = member.kept is Kept.FOREIGN and member.id and usage[member.id].ordered
        if joined_elsewhere or (member.standing is Standing.FAULTY and member.never_worked):
            failures[member.id] = BootFailure(joined_at=_launched_at(member), reason=member.detail)
        # A node that has proved itself, or stayed healthy until it was released, clears what came with it or before.
        elif member.id and (usage[member.id].proven or member.standing is Standing.DRAINED):
            brakes.worked_at = max(brakes.worked_at, _launched_at(member))
    since = _count_from(brakes, ())
    recent = [(key, failure) for key, failure in failures.items() if failure.joined_at > since]
    brakes.boot_failures = dict(recent[-max(limit, 1) :])


def _too_many_failures(brakes: Brakes, members: Sequence[Member], limit: int) -> str:
    if (
        len(brakes.boot_failures) < limit
        or len(failures := _failures_since(brakes, _count_from(brakes, members))) < limit
    ):
        return ""
    return f"{len(failures)} instances in a row never became usable; of the last, {failures[-1].reason}"


def _too_many_holds(brakes: Brakes, members: Sequence[Member], usage: Mapping[str, Usage], limit: int) -> str:
    """A script that drains every new node would have each replaced, and all of them kept."""
    held = [member for member in members if member.kept is Kept.DRAIN and member.id]
    if len(held) < max(limit, 2):
        return ""
    since = max([brakes.counted_after, *(_launched_at(member) for member in members if member.standing in HEALTHY)])
    # Working nodes that are drained all at once are a maintenance. What counts is new nodes, and replacements.
    first_hold = min(usage[member.id].held_since or 0 for member in held)
    suspect = (member for member in held if not usage[member.id].proven or usage[member.id].seen_at > first_hold)
    held = [member for member in suspect if _launched_at(member) > since]
    if len(held) < max(limit, 2):
        return ""
    return (
        f"{len(held)} nodes in a row were drained and are kept; of the last, {held[-1].detail}. "
        "If a health check does that, add the start of its reason to slurm.health-check-reasons"
    )


def _count_from(brakes: Brakes, members: Sequence[Member]) -> float:
    """Failures count if they were launched after this. A node on its first job speaks for the image while it lasts."""
    healthy = (_launched_at(member) for member in members if member.standing in HEALTHY)
    return max(max([brakes.worked_at, *healthy]) + _SAME_LAUNCH_SECONDS, brakes.counted_after)


def _failures_since(brakes: Brakes, since: float) -> list[BootFailure]:
    return [failure for failure in brakes.boot_failures.values() if failure.joined_at > since]


def _launched_at(member: Member) -> float:
    return member.instance.joined_at or 0
