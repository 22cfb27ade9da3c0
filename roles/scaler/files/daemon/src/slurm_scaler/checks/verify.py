"""Whether the scaler that runs here is doing its work."""

from __future__ import annotations

from collections.abc import Iterator

from ..config import Settings
from ..planning import diagnostics, placeholders
from ..planning.members import MemberState
from ..planning.rules import Rules
from ..slurm.model import Slurm
from ..status import STALE_SECONDS, RoundStatus, Status
from .finding import Finding


def check(settings: Settings, slurm: Slurm, status: Status, now: float) -> Iterator[Finding]:
    last_round = status.last_round
    if not status.running:
        yield Finding("daemon", False, "it is not running; see `journalctl -u slurm-scaler`")
    elif last_round is None or not last_round.is_fresh(now) or status.errors:
        yield Finding("daemon", False, "; ".join(status.errors) or "it has finished no round in two minutes")
    else:
        yield Finding("daemon", True, f"process {status.pid} finished a round {now - last_round.at:.0f} s ago")
    if last_round is None or status.observing:
        return

    on = [name for name, is_on in last_round.brakes.items() if is_on]
    yield Finding("brakes", not on, "; ".join(last_round.warnings[:2]) if on else "none is on")
    yield from _cost_and_growth(last_round)
    placeholder_nodes = [
        node for node in slurm.nodes().values() if placeholders.is_placeholder(node) and "FUTURE" in node.state
    ]
    for pool in Rules.from_settings(settings).pools:
        if pool.name in last_round.unread_pools:
            continue  # the daemon's error has said so
        if not (seen := last_round.pools.get(pool.name)):
            yield Finding("group", False, pool.prefixed("the daemon does not serve it; restart it to read the config"))
            continue
        enabled = seen.group_status == "INSERVICE" or not seen.growth_limit  # the daemon may pause it for a moment
        yield Finding(
            "group", enabled, pool.prefixed("it is enabled" if enabled else f"it is {seen.group_status}; enable it")
        )
        ready = sum(
            placeholders.pool_of(placeholder) == pool.name and pool.partition in placeholder.partitions
            for placeholder in placeholder_nodes
        )
        detail = f"{pool.partition} accepts jobs for {ready} of the group's {seen.maximum} nodes"
        yield Finding("placeholders", ready >= seen.maximum, pool.prefixed(detail))
        if seen.lacking:
            yield Finding("image", False, pool.prefixed(diagnostics.missing_on_nodes(seen.lacking)))

    bad_states = {MemberState.UNHEALTHY.value, MemberState.FAILED.value}
    broken = (member for member in last_round.members if member.state in bad_states and not member.server_gone)
    faults = [f"{member.node or member.instance_name}: {member.detail}" for member in broken]
    joined = sum(member.node is not None for member in last_round.members)
    yield Finding(
        "nodes", not faults, "; ".join(faults) or f"{joined} of {len(last_round.members)} instances have joined"
    )

    age = now - (status.metric_reported_at or 0)
    fresh = age <= settings.task.metric_report_period + STALE_SECONDS
    detail = f"Cloud Eye took it {age:.0f} s ago" if fresh else "Cloud Eye has not taken it lately; see scaler.log"
    yield Finding("metric", fresh, detail)


def _cost_and_growth(last_round: RoundStatus) -> Iterator[Finding]:
    unused = "; ".join(f"{server.name} is billed without a job: {server.detail}" for server in last_round.unused)
    yield Finding("cost", not unused, unused or "no server is billed without a job")
    if last_round.growth_stopped:
        yield Finding("growth", False, f"jobs wait, and no node is bought: {last_round.growth_limit}")
    else:
        yield Finding("growth", True, "nothing keeps waiting jobs from new nodes")
