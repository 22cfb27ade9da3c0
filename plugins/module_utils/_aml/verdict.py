"""Judges one hold of a canary by Azure Monitor's data. Missing data is no pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .declared import Canary
from .metrics import RequestMinute, by_status

_ERRORS = (408, 424, 429)  # and each from 500 up. The others are faults of the caller, such as a wrong key
_SLOWER, _NOISE_SECONDS = 2, 0.1


@dataclass(frozen=True)
class Verdict:
    result: Literal["pass", "fail", "wait", "unread"]
    reason: str


def p95_of(minutes: list[RequestMinute]) -> float | None:
    """Azure gives one for each minute. A minute counts as much as it has requests."""
    weighted = [(one.p95_seconds, sum(one.by_status.values())) for one in minutes if one.p95_seconds is not None]
    requests = sum(count for _p95, count in weighted)
    return sum(p95 * count for p95, count in weighted) / requests if requests else None


def limit_from(old_p95_seconds: float) -> float:
    return round(_SLOWER * old_p95_seconds + _NOISE_SECONDS, 3)


def judge(
    canary: Canary, minutes: list[RequestMinute], since: float, now: float, max_p95_seconds: float | None
) -> Verdict:
    # A minute that began earlier has the gate's requests, or those of the step before.
    minutes = [minute for minute in minutes if since <= minute.start and minute.end <= now and minute.by_status]
    counts = by_status(minutes)
    errors = {status: count for status, count in sorted(counts.items()) if status in _ERRORS or status >= 500}
    failed = sum(errors.values())
    requests = failed + sum(count for status, count in counts.items() if 200 <= status < 300)
    if not requests:
        return Verdict("wait", "Azure Monitor shows no live request")

    # Part of a hold fails only if the whole would, however good the rest is. That way one bad minute is not fatal.
    share_seen = min(1, (minutes[-1].end - since) / canary.hold_seconds)
    if failed * share_seen > canary.error_share * requests:
        statuses = ", ".join(f"{count} with {status}" for status, count in errors.items())
        return Verdict(
            "fail",
            f"{failed} of {requests} live requests failed ({statuses}). That is {100 * failed / requests:.3g}%, "
            f"above max_error_rate ({canary.max_error_rate})",
        )
    p95 = p95_of(minutes)
    if p95 and max_p95_seconds and p95 * share_seen > max_p95_seconds:
        return Verdict("fail", f"The live p95 latency is {p95:.3g} s, above the limit of {max_p95_seconds:g} s")

    if share_seen < 1:
        seen = minutes[-1].end - since
        return Verdict("wait", f"Azure Monitor has data for {seen:.0f} s of the {canary.hold_seconds:g} s")
    if requests < canary.min_requests:
        return Verdict(
            "wait", f"Azure Monitor shows {requests} live request(s), and min_requests is {canary.min_requests}"
        )
    if p95 is None:
        return Verdict("wait", "Azure Monitor shows no latency")
    return Verdict("pass", f"{requests} live requests, {failed} failed, p95 {p95:.3g} s")
