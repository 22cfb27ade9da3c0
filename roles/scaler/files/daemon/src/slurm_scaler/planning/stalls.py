"""A job that does not start on nodes that fit it stops counting, for a while that doubles each time.

This catches every cause that the estimate does not model, at the price of some idle nodes now and then.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ..slurm.model import WaitingJob
from ..state import Stall

_FIRST_SHELF_SECONDS = 600
_LONGEST_SHELF_SECONDS = 6 * 3600


def shelved(stalls: Mapping[str, Stall], now: float) -> dict[str, str]:
    """Why, by job's key."""
    left = {key: _seconds_left(stall, now) for key, stall in stalls.items()}
    reason = "it did not start on nodes that fit it, so it buys none for {:.0f} more minutes; see `scontrol show job`"
    return {key: reason.format(seconds / 60) for key, seconds in left.items() if seconds}


def updated(
    stalls: Mapping[str, Stall], waiting: Sequence[WaitingJob], ready: frozenset[str], patience: float, now: float
) -> dict[str, Stall]:
    copies: Counter[str] = Counter()
    for job in waiting:
        if job.key in stalls or job.key in ready:
            copies[job.key] += job.copies
    result = {}
    for key, count in copies.items():
        old = stalls.get(key)
        stall = old.model_copy() if old and old.copies == count else Stall(copies=count)  # an array may have moved on
        stall.ready_since = min(stall.ready_since or now, now) if key in ready else None
        if stall.ready_since is not None and now - stall.ready_since >= patience:
            stall = Stall(copies=count, shelved_at=now, strikes=stall.strikes + 1)
        if stall.strikes or stall.ready_since is not None:
            result[key] = stall

    # Jobs just like a shelved one would take its place on the same nodes, one after another, and keep them for ever.
    shelved_now = {
        _likeness(job): result[job.key] for job in waiting if job.key in result and result[job.key].shelved_at == now
    }
    for job in waiting if shelved_now else ():
        if alike := shelved_now.get(_likeness(job)):
            result[job.key] = alike.model_copy(update={"copies": copies[job.key] or job.copies})
    return result


def _likeness(job: WaitingJob) -> tuple[object, ...]:
    return (job.holder, job.request, job.partitions, job.time_limit)


def _seconds_left(stall: Stall, now: float) -> float:
    length = min(_FIRST_SHELF_SECONDS * 2.0 ** min(stall.strikes - 1, 10), _LONGEST_SHELF_SECONDS)
    return max(length - abs(now - stall.shelved_at), 0) if stall.strikes else 0
