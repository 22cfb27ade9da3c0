"""The outcomes of a replay: as data, and as a table with bars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..display import table
from .outcome import Outcome

_BAR_WIDTH = 24


def data(outcome: Outcome) -> dict[str, Any]:
    totals = {name: getattr(outcome, name) for name in ("scale_in_time", "node_hours", "cost", "launches")}
    details = asdict(outcome)
    details["pools"] = {name: pool for name, pool in details["pools"].items() if name}
    return {**totals, **details}


def setting(outcome: Outcome) -> str:
    return "as in the config" if outcome.scale_in_time is None else f"{outcome.scale_in_time:g} s"


def lines(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield f"{outcomes[0].jobs:,} jobs, {outcomes[0].cpu_hours:,.1f} CPU-hours"
    header = ("IDLE TIME", "MEAN WAIT", "MEDIAN", "P95", "LONGEST", "LAUNCHES", "NODE-HOURS", "COST")
    yield from table(header, [_row(outcome) for outcome in outcomes])
    if len(outcomes) > 1:
        waits = _bars([outcome.mean_wait_seconds for outcome in outcomes])
        spent = _bars([outcome.cost or outcome.node_hours for outcome in outcomes])
        header_of_bars = ("IDLE TIME", "MEAN WAIT", "COST" if outcomes[0].cost else "NODE-HOURS")
        yield from table(header_of_bars, list(zip(map(setting, outcomes), waits, spent)))
    if outcomes[0].cost is None:
        yield "\nTo see the cost, give the price of one node for one hour, in any currency: --price 3.1"


def _row(outcome: Outcome) -> list[str]:
    waits = (
        outcome.mean_wait_seconds,
        outcome.median_wait_seconds,
        outcome.p95_wait_seconds,
        outcome.longest_wait_seconds,
    )
    spent = (
        f"{outcome.launches:,}",
        f"{outcome.node_hours:,.1f}",
        "-" if outcome.cost is None else f"{outcome.cost:,.2f}",
    )
    return [setting(outcome), *(f"{wait:,.0f} s" for wait in waits), *spent]


def _bars(amounts: Sequence[float]) -> list[str]:
    return [("#" * round(_BAR_WIDTH * amount / (max(amounts) or 1))).ljust(_BAR_WIDTH, ".") for amount in amounts]
