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
from .documents import Json, at, site_of

Shares = dict[str, int]  # in percent, by deployment. None is zero

MAX_TAG_LENGTH = 256
_ORIGIN, _TARGET, _CURRENT, _SINCE, _UNREAD, _SITE = (
    f"mlfleet-canary-{part}" for part in ("from", "to", "at", "since", "unread", "site")
)
NO_CANARY = dict.fromkeys((_ORIGIN, _TARGET, _CURRENT, _SINCE, _UNREAD, _SITE))
_TRUSTED = "mlfleet-trusted-traffic"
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
    unread_since: float | None = None  # when Azure Monitor first could not be read after the hold's deadline
    site: str = ""

    @classmethod
    def of(cls, endpoint: Json | None) -> Progress | None:
        tags = at(endpoint, "tags") or {}
        if not tags.keys() & NO_CANARY.keys():
            return None
        try:
            since, unread = (
                datetime.fromisoformat(tags[tag]).timestamp() if tags.get(tag) else None for tag in (_SINCE, _UNREAD)
            )
            origin, target, current = (_parsed(tags[tag]) for tag in (_ORIGIN, _TARGET, _CURRENT))
            return cls(origin, target, current, since, unread, tags.get(_SITE) or "")
        except (KeyError, ValueError):
            raise RefusalError(
                f"The tags mlfleet-canary-* of {at(endpoint, 'name')} are damaged, so the role cannot continue or undo "
                "its canary. In Azure ML studio, set the traffic as it was before, and delete those tags."
            ) from None

    def tags(self) -> dict[str, str | None]:
        shares = {_ORIGIN: self.origin, _TARGET: self.target, _CURRENT: self.current}
        times = {_SINCE: self.since, _UNREAD: self.unread_since}
        return {
            **{tag: _written(value) for tag, value in shares.items()},
            **{tag: None if value is None else timestamp(value) for tag, value in times.items()},
            _SITE: self.site or None,
        }


def other_site_with_a_canary(endpoint: Json | None, site: str) -> str | None:
    owner = at(endpoint, "tags", _SITE) or site_of(endpoint)
    return owner if site and owner and owner != site and at(endpoint, "tags", _CURRENT) else None


def trusted(endpoint: Json | None) -> Shares | None:
    """Where the role last settled the traffic. It is recorded once a canary has failed, or was cut short by hand."""
    text = at(endpoint, "tags", _TRUSTED)
    try:
        return None if text is None else _parsed(text)
    except ValueError:
        return {}


def trusted_tag(shares: Shares) -> dict[str, str | None]:
    return {_TRUSTED: _written(shares)[:MAX_TAG_LENGTH].strip() or "none"}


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
