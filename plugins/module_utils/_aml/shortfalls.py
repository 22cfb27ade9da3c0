"""Rollouts that need more instances than somebody else's autoscaler runs. The role may not add them."""

from __future__ import annotations

import math

from . import capacity
from .change import Change
from .documents import patched
from .route import Route


def find(endpoint: str, item: Change, route: Route, in_steps: bool) -> str | None:
    """Says why the rollout is refused. During a canary, an instance above the minimum may be taken away again."""
    autoscaler, peak = item.autoscaler, item.report.get("instances_at_peak")
    if not (autoscaler and peak and item.live and item.name in route.wanted) or autoscaler.ours:
        return None
    before, after = (capacity.concurrency_of(one) for one in (item.live, patched(item.live, item.patch)))
    at_hand = item.instances
    if route.gains(item.name) and not route.has_most(item.name):
        cause, needed = f"To get {route.wanted[item.name]}% of the traffic", peak
        at_hand = min(at_hand, autoscaler.min_instances) if in_steps else at_hand
    else:
        cause, needed = f"With {after} workers in place of {before}", min(math.ceil(at_hand * before / after), peak)
    if needed <= at_hand:
        return None
    return (
        f"{cause}, {endpoint}/{item.name} needs {needed} instances. It has {item.instances}, and the autoscale setting "
        f"{autoscaler.name} sets their number. Set the minimum of that setting to {needed}, and run again when the "
        "instances are ready. You can lower it after the rollout."
    )
