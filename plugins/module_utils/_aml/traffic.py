"""Shares of traffic, and what a canary records of itself in its endpoint's tags.

The tags are written in the same request as the traffic. So any run, on any machine, sees where a canary stands.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from fractions import Fraction

from .._common.errors import RefusalError
from .documents import Json, at

Shares = dict[str, int]  # in percent, by deployment. None is zero

MAX_TAG_LENGTH = 256
_ORIGIN, _TARGET, _CURRENT, _SINCE = (f"mlfleet-canary-{part}" for part in ("from", "to", "at", "since"))
NO_CANARY = dict.fromkeys((_ORIGIN, _TARGET, _CURRENT, _SINCE))
_FAILED = "mlfleet-failed-"
_FAILURES_KEPT = 5  # a resource may have 50 tags


def describe(shares: Shares) -> str:
    return ", ".join(f"{name} {share}%" for name, share in sorted(shares.items()))


def renamed(shares: Shares, names: dict[str, str]) -> Shares:
    result: Shares = {}
    for name, share in shares.items():
        new_name = names.get(name, name)
        result[new_name] = result.get(new_name, 0) + share
    return result


def total(shares: Shares, names: Iterable[str]) -> int:
    return sum(shares.get(name, 0) for name in names)


def stages(origin: Shares, target: Shares, new: Collection[str], steps: Iterable[int]) -> list[Shares]:
    """The traffic at each step, which is the share of the `new` deployments together. The last is the target."""
    first, last = total(origin, new), total(target, new)
    names = sorted({*origin, *target})
    result = []
    for step in (step for step in steps if first < step < last):
        part = Fraction(step - first, last - first)
        exact = {name: (1 - part) * origin.get(name, 0) + part * target.get(name, 0) for name in names}
        gainers, others = ({name: exact[name] for name in names if (name in new) == side} for side in (True, False))
        result.append({**_rounded(gainers), **_rounded(others)})
    return [*result, target]


def _rounded(exact: dict[str, Fraction]) -> Shares:
    """Keeps the sum, by rounding up the largest remainders."""
    shares = {name: math.floor(share) for name, share in exact.items()}
    missing = int(sum(exact.values())) - sum(shares.values())
    for name in sorted(exact, key=lambda name: shares[name] - exact[name])[:missing]:
        shares[name] += 1
    return {name: share for name, share in shares.items() if share}


@dataclass(frozen=True)
class Progress:
    origin: Shares  # where the traffic goes back to
    target: Shares
    current: Shares
    since: float | None = None  # when its hold began. That is unknown until Azure has moved the traffic

    @classmethod
    def of(cls, endpoint: Json | None) -> Progress | None:
        tags = at(endpoint, "tags") or {}
        if not tags.keys() & NO_CANARY.keys():
            return None
        try:
            since = datetime.fromisoformat(tags[_SINCE]).timestamp() if _SINCE in tags else None
            return cls(_parsed(tags[_ORIGIN]), _parsed(tags[_TARGET]), _parsed(tags[_CURRENT]), since)
        except (KeyError, ValueError):
            raise RefusalError(
                f"The tags mlfleet-canary-* of {at(endpoint, 'name')} are damaged, so the role cannot continue or undo "
                "its canary. In Azure ML studio, set the traffic as it was before, and delete those tags."
            ) from None

    def tags(self) -> dict[str, str | None]:
        shares = {_ORIGIN: self.origin, _TARGET: self.target, _CURRENT: self.current}
        since = None if self.since is None else timestamp(self.since)
        return {**{tag: _written(value) for tag, value in shares.items()}, _SINCE: since}


def _written(shares: Shares) -> str:
    return " ".join(f"{name}={share}" for name, share in sorted(shares.items()))


def _parsed(text: str) -> Shares:
    shares = {name: int(share) for name, _equals, share in (item.partition("=") for item in text.split())}
    if sum(shares.values()) != 100 or min(shares.values()) < 1:
        raise ValueError(text)
    return shares


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")


def failure_tag(inputs: str) -> str:
    return f"{_FAILED}{inputs[:16]}"


def failure_tags(endpoint: Json | None, inputs: str, reason: str, now: float) -> dict[str, str | None]:
    """Adds this failure, and drops the oldest. A revert may go back to inputs that failed too."""
    earlier = {tag: text for tag, text in (at(endpoint, "tags") or {}).items() if tag.startswith(_FAILED)}
    dropped = sorted(earlier, key=earlier.__getitem__, reverse=True)[_FAILURES_KEPT - 1 :]
    return {**dict.fromkeys(dropped), failure_tag(inputs): f"{timestamp(now)} {reason}"[:MAX_TAG_LENGTH].strip()}
