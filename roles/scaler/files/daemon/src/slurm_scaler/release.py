"""Hands the cluster and the groups back: takes away all that the scaler put on them, and no server."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from . import hostlist
from .clock import Clock
from .cloud.model import Cloud, Fleet
from .errors import ScalerError
from .executor import delete_nodes, set_protection
from .observer import Observer
from .planning import lease, marks, members, outsiders, weights
from .planning.members import Standing
from .planning.rules import Rules
from .planning.snapshot import Snapshot
from .slurm.model import Slurm
from .state import Memory

_PATIENCE_SECONDS = 300
_POLL_SECONDS = 2


def release(
    slurm: Slurm, clouds: Mapping[str, Cloud], clock: Clock, observer: Observer, rules: Rules, memory: Memory
) -> Iterator[str]:
    """Yields a line for each thing done. Safe to repeat."""
    snapshot = _once_settled(observer, clock, rules, memory)
    cluster = snapshot.cluster
    if lease.other_scaler(snapshot.slots, snapshot.host, snapshot.now):
        return  # all that is there is the other scaler's

    yield from _reset_weights(slurm, snapshot, rules)
    for node in cluster.nodes.values():
        if not marks.instance_of(node):
            continue
        if outsiders.is_gone(node, snapshot, rules):
            if node.name in cluster.occupied:
                slurm.update_nodes([node.name], state="down", reason="its server is gone")
            elif node.name not in cluster.reserved:
                delete_nodes(slurm, [node])
                yield f"deleted node {node.name}, whose server is gone"
                continue
        elif marks.hold_on(node):
            slurm.update_nodes([node.name], state="resume")
            yield f"resumed {node.name}"
        if marks.labelled_instance(node):
            slurm.update_nodes([node.name], extra="")
            yield f"took our label off {node.name}"

    if slots := [node.name for node in snapshot.slots]:
        delete_nodes(slurm, snapshot.slots)
        yield f"deleted placeholders {hostlist.fold(slots)}"

    for pool in rules.pools:
        if fleet := snapshot.fleets.get(pool.name):
            yield from map(pool.about, _release_group(clouds[pool.name], fleet, memory))


def _reset_weights(slurm: Slurm, snapshot: Snapshot, rules: Rules) -> Iterator[str]:
    stable_weight = weights.of_stable_nodes(snapshot, rules)
    ours = {weights.of_pool(pool, rules, stable_weight) for pool in rules.pools}
    if names := [node.name for node in snapshot.node_of.values() if node.dynamic and node.weight in ours]:
        slurm.update_nodes(names, weight=str(weights.DEFAULT))
        yield f"set the weight of {hostlist.fold(names)} back to {weights.DEFAULT}"


def _release_group(cloud: Cloud, fleet: Fleet, memory: Memory) -> Iterator[str]:
    group = fleet.group
    if _is_our_pause(fleet, memory):
        cloud.set_desired(min(max(len(fleet.instances), group.minimum), group.maximum))
        cloud.set_enabled(True)
        yield "enabled the group, which we had paused"

    protected = (instance for instance in fleet.instances if instance.protected and instance.life_cycle == "INSERVICE")
    if ours := [instance.key for instance in protected if instance.id in memory.of(group.id).protected]:
        set_protection(cloud, ours, False)
        yield f"took our protection off {', '.join(ours)}"


def _once_settled(observer: Observer, clock: Clock, rules: Rules, memory: Memory) -> Snapshot:
    """A node whose server is being deleted must not be resumed, so removals under way are waited for."""
    deadline = clock.monotonic() + _PATIENCE_SECONDS
    while True:
        snapshot = observer.look(memory)
        for error in snapshot.unread.values():
            if not error.no_such_group:
                raise error
        leaving = any(
            member.standing is Standing.LEAVING
            for pool in rules.pools
            if pool.name in snapshot.fleets
            for member in members.assess(snapshot, rules, pool, memory.of(snapshot.fleets[pool.name].group.id))
        )
        # A group may drop an instance from its list before ECS has deleted the server.
        listed = {instance.id for instance in snapshot.instances}
        holds = filter(None, map(marks.hold_on, snapshot.cluster.nodes.values()))
        dying = [key for hold, key in holds if hold is marks.Hold.REMOVING and key not in listed]
        launching = any(_is_our_pause(fleet, memory) and fleet.group.scaling for fleet in snapshot.fleets.values())
        if not leaving and not launching and all(map(snapshot.is_gone, dying)):
            return snapshot
        if clock.monotonic() > deadline:
            raise ScalerError(f"servers are still being removed after {_PATIENCE_SECONDS} s; try again later")
        clock.sleep(_POLL_SECONDS)


def _is_our_pause(fleet: Fleet, memory: Memory) -> bool:
    return memory.of(fleet.group.id).brakes.group_paused_at is not None and not fleet.group.enabled
