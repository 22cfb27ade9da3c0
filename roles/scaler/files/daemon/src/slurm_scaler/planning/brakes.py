"""When to stop buying: the cloud has nothing to sell, or what it sells does not boot."""

from __future__ import annotations

from collections.abc import Sequence

from ..cloud.model import Fleet, is_shortage
from ..state import BootFailure, Brakes
from .members import Member, Standing
from .snapshot import Snapshot

_FIRST_BACKOFF_SECONDS = 300
_LONGEST_BACKOFF_SECONDS = 1800
_FORGET_SHORTAGES_SECONDS = 3 * 3600
_STUCK_SECONDS = 600
_PAUSE_MAY_LAND_SECONDS = 120  # after its request has timed out
_SAME_LAUNCH_SECONDS = 60
_WORKING = (Standing.BUSY, Standing.IDLE, Standing.DRAINED)


def updated(old: Brakes, snapshot: Snapshot, fleet: Fleet, members: Sequence[Member], failure_limit: int) -> Brakes:
    brakes = old.model_copy()
    if snapshot.orders.resumed_at != brakes.lifted_at:
        brakes = Brakes(group_paused_at=old.group_paused_at, lifted_at=snapshot.orders.resumed_at)
    _watch_launches(brakes, fleet, members, snapshot.now)
    _watch_boots(brakes, members, failure_limit)
    return brakes


def note_shortage(brakes: Brakes, cause: str, now: float) -> None:
    if not backoff_left(brakes, now):
        brakes.short_of, brakes.short_at, brakes.shortages = cause, now, brakes.shortages + 1


def backoff_left(brakes: Brakes, now: float) -> float:
    if not brakes.shortages:
        return 0
    length = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(brakes.shortages - 1, 10), _LONGEST_BACKOFF_SECONDS)
    return max(length - abs(now - brakes.short_at), 0)


def why_no_growth(brakes: Brakes, now: float) -> str | None:
    if brakes.protected_because:
        return f"protected mode, because {brakes.protected_because}. Mend that, then run `scaler resume`"
    if backoff_left(brakes, now):
        return f"backing off, because the cloud could not launch: {brakes.short_of}"
    return None


def _watch_launches(brakes: Brakes, fleet: Fleet, members: Sequence[Member], now: float) -> None:
    group = fleet.group
    launched = [member for member in members if not member.instance.life_cycle.startswith("PENDING")]
    newest = max((member.instance.joined_at or 0 for member in launched), default=0)
    unfilled = group.desired > len(launched)
    if abs(now - brakes.short_at) > _FORGET_SHORTAGES_SECONDS or (newest > brakes.short_at and not unfilled):
        brakes.shortages = 0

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
        cause = fleet.launch_failure or (group.detail if is_shortage(group.detail) else "")
        if cause or now - brakes.unfilled_since >= _STUCK_SECONDS:
            note_shortage(brakes, cause or f"no instance came in {_STUCK_SECONDS // 60} minutes", now)


def _watch_boots(brakes: Brakes, members: Sequence[Member], failure_limit: int) -> None:
    failures = dict(brakes.boot_failures)
    for member in members:
        if member.standing is Standing.FAULTY and member.never_worked:
            failures[member.id] = BootFailure(joined_at=member.instance.joined_at or 0, reason=member.detail)
    # A node that works clears the image of what was launched with it or before.
    working = (member.instance for member in members if member.standing in _WORKING)
    brakes.worked_at = max([brakes.worked_at, *(instance.joined_at or 0 for instance in working)])
    since = max(brakes.worked_at + _SAME_LAUNCH_SECONDS, brakes.lifted_at)
    recent = [(key, failure) for key, failure in failures.items() if failure.joined_at > since]
    brakes.boot_failures = dict(recent[-max(failure_limit, 1) :])
    if 0 < failure_limit <= len(recent) and not brakes.protected_because:
        brakes.protected_because = (
            f"{len(recent)} instances in a row never became usable; of the last, {recent[-1][1].reason}"
        )
