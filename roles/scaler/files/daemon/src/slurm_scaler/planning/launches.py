"""Follows a group's launches: backoff when the cloud has no capacity, and protected mode when servers fail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..cloud.model import Fleet, is_shortage
from ..wording import count
from .members import HEALTHY, Member, MemberState, UnusedCause
from .saved_state import BootFailure, LaunchHistory, Usage
from .snapshot import Snapshot

_FIRST_BACKOFF_SECONDS = 300
_MAX_BACKOFF_SECONDS = 1800
_FORGET_SHORTAGES_SECONDS = 3 * 3600
STUCK_SECONDS = 600
_PAUSE_MAY_LAND_SECONDS = 120  # a pause may still take effect this long after its request timed out
_SAME_LAUNCH_SECONDS = 60


def updated(
    old: LaunchHistory,
    snapshot: Snapshot,
    fleet: Fleet,
    members: Sequence[Member],
    usage: Mapping[str, Usage],
    limit: int,
) -> LaunchHistory:
    history = old.model_copy()
    if snapshot.controls.resumed_at != history.resumed_at:
        history = LaunchHistory(
            group_paused_at=old.group_paused_at,
            old_detail=old.old_detail,
            resumed_at=snapshot.controls.resumed_at,
            counted_after=max(map(_launched_at, members), default=0),
        )
    _watch_launches(history, fleet, members, usage, snapshot.steady)
    _note_boot_failures(history, members, usage, limit)
    if history.protected_by_drains and not any(member.unused_cause is UnusedCause.DRAIN for member in members):
        history.protected_because, history.protected_by_drains = "", False
    if limit and not history.protected_because:
        drains = _too_many_operator_drains(history, members, usage, min(limit, fleet.group.maximum))
        history.protected_because = drains or _too_many_failures(history, members, limit)
        history.protected_by_drains = bool(drains)
    return history


def note_shortage(history: LaunchHistory, cause: str, now: float) -> None:
    if not backoff_left(history, now):
        history.shortage_cause, history.shortage_at, history.shortages = cause, now, history.shortages + 1


def backoff_left(history: LaunchHistory, now: float) -> float:
    if not history.shortages:
        return 0
    length = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(history.shortages - 1, 10), _MAX_BACKOFF_SECONDS)
    return max(length - abs(now - history.shortage_at), 0)


def failing_new_node(history: LaunchHistory, members: Sequence[Member], limit: int) -> Member | None:
    """New nodes that have just failed may yet recover, so they stop growth without starting protected mode."""
    failing = [member for member in members if member.never_worked and member.state is MemberState.UNHEALTHY]
    if failing and limit:
        since = _count_from(history, members)
        failing = [
            member for member in failing if _launched_at(member) > since and member.id not in history.boot_failures
        ]
        if failing and len(failing) + len(_failures_since(history, since)) >= limit:
            return failing[-1]
    return None


def _watch_launches(
    history: LaunchHistory, fleet: Fleet, members: Sequence[Member], usage: Mapping[str, Usage], now: float
) -> None:
    group = fleet.group
    launched = [member for member in members if not member.instance.life_cycle.startswith("PENDING")]
    newest = max((usage[member.id].seen_at for member in launched if member.id), default=0)
    below_desired = group.desired > len(launched)
    if abs(now - history.shortage_at) > _FORGET_SHORTAGES_SECONDS or (
        newest > history.shortage_at and not below_desired
    ):
        history.shortages = 0
    history.scaling_since = max(history.scaling_since or now, newest) if group.scaling else None
    if not below_desired or not group.detail:
        history.old_detail = group.detail

    if group.enabled and abs(now - (history.group_paused_at or 0)) > _PAUSE_MAY_LAND_SECONDS:
        history.group_paused_at = None
    if group.status == "ERROR" and (below_desired or is_shortage(group.detail)):
        cause = fleet.launch_failure or group.detail or "the group is in state ERROR"
        # Enabling a group that cannot reach its minimum only makes it fail again, so that waits for the backoff.
        if len(members) >= group.minimum or not backoff_left(history, now):
            note_shortage(history, cause, now)
            history.group_paused_at = now
    elif not below_desired or not group.enabled:
        history.below_desired_since = None
    else:
        history.below_desired_since = min(max(history.below_desired_since or now, newest), now)
        is_new = group.detail != history.old_detail and is_shortage(group.detail)
        cause = fleet.launch_failure or (group.detail if is_new else "")
        if cause or now - history.below_desired_since >= STUCK_SECONDS:
            history.old_detail = group.detail
            note_shortage(history, cause or f"no new server appeared in {STUCK_SECONDS // 60} minutes", now)


def _note_boot_failures(
    history: LaunchHistory, members: Sequence[Member], usage: Mapping[str, Usage], limit: int
) -> None:
    failures = dict(history.boot_failures)
    for member in members:
        joined_elsewhere = member.unused_cause is UnusedCause.FOREIGN and member.id and usage[member.id].requested
        if joined_elsewhere or (member.state is MemberState.FAILED and member.never_worked):
            failures[member.id] = BootFailure(joined_at=_launched_at(member), reason=member.detail)
        # A node that has worked, or stayed healthy until scale-in, clears the failures of its launch and earlier ones.
        elif member.id and (usage[member.id].proven or member.state is MemberState.DRAINED):
            history.worked_at = max(history.worked_at, _launched_at(member))
    since = _count_from(history, ())
    recent = [(key, failure) for key, failure in failures.items() if failure.joined_at > since]
    history.boot_failures = dict(recent[-max(limit, 1) :])


def _too_many_failures(history: LaunchHistory, members: Sequence[Member], limit: int) -> str:
    failures = _failures_since(history, _count_from(history, members)) if len(history.boot_failures) >= limit else []
    if len(failures) < limit:
        return ""
    return f"{count(len(failures), 'server')} in a row never became usable; for the last one, {failures[-1].reason}"


def _too_many_operator_drains(
    history: LaunchHistory, members: Sequence[Member], usage: Mapping[str, Usage], limit: int
) -> str:
    """A script that drains every new node would have each replaced, and all of them kept."""
    drained = [member for member in members if member.unused_cause is UnusedCause.DRAIN and member.id]
    if len(drained) < max(limit, 2):
        return ""
    since = max([history.counted_after, *(_launched_at(member) for member in members if member.state in HEALTHY)])
    # Working nodes that are drained all at once are a maintenance. What counts is new nodes, and replacements.
    first_drain = min(usage[member.id].operator_drained_at or 0 for member in drained)
    suspect = (member for member in drained if not usage[member.id].proven or usage[member.id].seen_at > first_drain)
    drained = [member for member in suspect if _launched_at(member) > since]
    if len(drained) < max(limit, 2):
        return ""
    return (
        f"{len(drained)} nodes in a row were drained by someone else; for the last one, {drained[-1].detail}. "
        "If a health check drains them, add the start of its reason to slurm.health-check-reasons"
    )


def _count_from(history: LaunchHistory, members: Sequence[Member]) -> float:
    """Failures count if they were launched after this. While a node is healthy, it shows that the image works."""
    healthy = (_launched_at(member) for member in members if member.state in HEALTHY)
    return max(max([history.worked_at, *healthy]) + _SAME_LAUNCH_SECONDS, history.counted_after)


def _failures_since(history: LaunchHistory, since: float) -> list[BootFailure]:
    return [failure for failure in history.boot_failures.values() if failure.joined_at > since]


def _launched_at(member: Member) -> float:
    return member.instance.joined_at or 0
