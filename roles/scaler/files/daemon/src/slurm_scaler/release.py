"""`scaler release`: undoes all that the scaler has set in Slurm and on the groups. It removes no server."""

from __future__ import annotations

from collections.abc import Iterator

from . import hostlist
from .cloud.model import Cloud, Fleet
from .daemon import Daemon
from .errors import ScalerError
from .executor import delete_nodes, set_protection
from .planning import lease, marks, members, unknown_nodes, weights
from .planning.members import MemberState
from .planning.rules import Rules
from .planning.saved_state import SavedState
from .planning.snapshot import Snapshot
from .slurm.model import Slurm

_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 2


def release(daemon: Daemon) -> Iterator[str]:
    """Yields a line for each thing done. Safe to repeat."""
    slurm, clouds, rules, saved = daemon.slurm, daemon.clouds, daemon.rules, daemon.saved
    snapshot = _snapshot_after_removals(daemon)
    cluster = snapshot.cluster
    if lease.other_scaler(snapshot.placeholder_nodes, snapshot.host, snapshot.now):
        return  # all that is there is the other scaler's

    yield from _reset_weights(slurm, snapshot, rules)
    for node in cluster.nodes.values():
        if not marks.instance_of(node):
            continue
        if unknown_nodes.is_gone(node, snapshot, rules):
            if node.name in cluster.occupied:
                slurm.update_nodes([node.name], state="down", reason="its server is gone")
            elif node.name not in cluster.reserved:
                delete_nodes(slurm, [node])
                yield f"deleted node {node.name}, whose server no longer exists"
                continue
        elif marks.reason_on(node):
            slurm.update_nodes([node.name], state="resume")
            yield f"resumed {node.name}"
        if marks.labelled_instance(node):
            slurm.update_nodes([node.name], extra="")
            yield f"removed the scaler's label from {node.name}"

    if placeholder_nodes := [node.name for node in snapshot.placeholder_nodes]:
        delete_nodes(slurm, snapshot.placeholder_nodes)
        yield f"deleted placeholders {hostlist.fold(placeholder_nodes)}"

    for pool in rules.pools:
        if fleet := snapshot.fleets.get(pool.name):
            yield from map(pool.prefixed, _release_group(clouds[pool.name], fleet, saved))


def _reset_weights(slurm: Slurm, snapshot: Snapshot, rules: Rules) -> Iterator[str]:
    stable_weight = weights.of_stable_nodes(snapshot, rules)
    ours = {weights.of_pool(pool, rules, stable_weight) for pool in rules.pools}
    if names := [node.name for node in snapshot.node_of.values() if node.dynamic and node.weight in ours]:
        slurm.update_nodes(names, weight=str(weights.DEFAULT))
        yield f"set the weight of {hostlist.fold(names)} back to {weights.DEFAULT}"


def _release_group(cloud: Cloud, fleet: Fleet, saved: SavedState) -> Iterator[str]:
    group = fleet.group
    if _is_our_pause(fleet, saved):
        cloud.set_desired(min(max(len(fleet.instances), group.minimum), group.maximum))
        cloud.set_enabled(True)
        yield "enabled the scaling group, which the scaler had paused"

    protected = (instance for instance in fleet.instances if instance.protected and instance.life_cycle == "INSERVICE")
    if ours := [instance.key for instance in protected if instance.id in saved.of(group.id).protected]:
        set_protection(cloud, ours, False)
        yield f"turned off instance protection for {', '.join(ours)}"


def _snapshot_after_removals(daemon: Daemon) -> Snapshot:
    """A node whose server is being deleted must not be resumed, so removals under way are waited for."""
    clock, rules, saved = daemon.clock, daemon.rules, daemon.saved
    deadline = clock.monotonic() + _TIMEOUT_SECONDS
    while True:
        snapshot = daemon.take_snapshot()
        for error in snapshot.unread.values():
            if not error.no_such_group:
                raise error
        removing = any(
            member.state is MemberState.BEING_REMOVED
            for pool in rules.pools
            if pool.name in snapshot.fleets
            for member in members.classify(snapshot, rules, pool, saved.of(snapshot.fleets[pool.name].group.id))
        )
        # A group may drop an instance from its list before ECS has deleted the server.
        listed = {instance.id for instance in snapshot.instances}
        our_reasons = filter(None, map(marks.reason_on, snapshot.cluster.nodes.values()))
        being_deleted = [
            key for our_reason, key in our_reasons if our_reason is marks.NodeReason.REMOVING and key not in listed
        ]
        launching = any(_is_our_pause(fleet, saved) and fleet.group.scaling for fleet in snapshot.fleets.values())
        if not removing and not launching and all(map(snapshot.is_gone, being_deleted)):
            return snapshot
        if clock.monotonic() > deadline:
            raise ScalerError(f"servers are still being removed after {_TIMEOUT_SECONDS} s; try again later")
        clock.sleep(_POLL_SECONDS)


def _is_our_pause(fleet: Fleet, saved: SavedState) -> bool:
    return saved.of(fleet.group.id).launches.group_paused_at is not None and not fleet.group.enabled
