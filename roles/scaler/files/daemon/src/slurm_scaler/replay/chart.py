"""What each setting costs, against how long it makes jobs wait. Needs the extra `plot`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .outcome import Outcome
from .report import setting


def draw(outcomes: Sequence[Outcome], path: Path) -> None:
    ordered = sorted(outcomes, key=lambda outcome: outcome.scale_in_time or 0)
    points = [(outcome.cost or outcome.node_hours, outcome.mean_wait_seconds) for outcome in ordered]
    figure = Figure(figsize=(7, 4.5), dpi=150, layout="constrained")
    axes = figure.add_subplot()
    axes.plot(*zip(*points), marker="o")
    for outcome, point in zip(ordered, points):
        axes.annotate(setting(outcome), point, xytext=(6, 6), textcoords="offset points")
    axes.set_title(f"{ordered[0].jobs:,} jobs at each scale-in-time")
    axes.set_xlabel("Cost" if ordered[0].cost else "Node-hours")
    axes.set_ylabel("Mean wait (seconds)")
    axes.margins(0.15)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    figure.savefig(path)
