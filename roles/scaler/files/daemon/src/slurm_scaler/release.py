"""Hands the cluster and the group back: takes away all that the scaler put on them, and no server."""

from __future__ import annotations

from collections.abc import Iterator

from . import hostlist
from .clock import Clock
from .cloud.model import Cloud
from .errors import ScalerError
from .executor import set_protection
from .observer import Observer
from .planning import lease, marks, members, outsiders, placeholders
from .planning.members import Standing
from .planning.snapshot import Pool, Snapshot
from .slurm.model import Slurm
from .state import Memory

_PATIENCE_SECONDS = 300
_POLL_SECONDS = 2


def release(slurm: Slurm, cloud: Cloud, clock: Clock, observer: Observer, pool: Pool, memory: Memory) -> Iterator[str]:
    """Yields a line for each thing done. Safe to repeat."""
    snapshot = _once_settled(observer, clock, pool, memory)
    cluster = snapshot.cluster
    if lease.other_scaler(cluster, snapshot.host, snapshot.now):
        return  # all that is there is the other scaler's

    for node in cluster.nodes.values():
        if not marks.instance_of(node):
            continue
        if outsiders.is_gone(node, snapshot):
            if node.name in cluster.occupied:
                slurm.update_nodes([node.name], state="down", reason="its server is gone")
            elif node.name not in cluster.reserved:
                slurm.delete_nodes([node.name])
                yield f"deleted node {node.name}, whose server is gone"
                continue
        elif marks.hold_on(node):
            slurm.update_nodes([node.name], state="resume")
            yield f"resumed {node.name}"
        if marks.labelled_instance(node):
            slurm.update_nodes([node.name], extra="")
            yield f"took our label off {node.name}"

    if slots := [node.name for node in placeholders.in_cluster(cluster)]:
        slurm.delete_nodes(slots)
        yield f"deleted placeholders {hostlist.fold(slots)}"

    if _is_our_pause(snapshot, memory):
        group = snapshot.fleet.group
        cloud.set_desired(min(max(len(snapshot.fleet.instances), group.minimum), group.maximum))
        cloud.set_enabled(True)
        yield "enabled the group, which we had paused"

    protected = (instance for instance in snapshot.fleet.instances if instance.protected)
    if ours := [i.id for i in protected if i.id and i.id in memory.protected and i.life_cycle == "INSERVICE"]:
        set_protection(cloud, ours, False)
        yield f"took our protection off {', '.join(ours)}"


def _once_settled(observer: Observer, clock: Clock, pool: Pool, memory: Memory) -> Snapshot:
    """A node whose server is being deleted must not be resumed, so removals under way are waited for."""
    deadline = clock.monotonic() + _PATIENCE_SECONDS
    while True:
        snapshot = observer.look(memory)
        leaving = any(member.standing is Standing.LEAVING for member in members.assess(snapshot, pool, memory))
        # The group may drop an instance from its list before ECS has deleted the server.
        listed = {instance.id for instance in snapshot.fleet.instances}
        holds = filter(None, map(marks.hold_on, snapshot.cluster.nodes.values()))
        dying = [key for hold, key in holds if hold is marks.Hold.REMOVING and key not in listed]
        launching = _is_our_pause(snapshot, memory) and snapshot.fleet.group.scaling
        if not leaving and not launching and all(map(snapshot.fleet.is_gone, dying)):
            return snapshot
        if clock.monotonic() > deadline:
            raise ScalerError(f"servers are still being removed after {_PATIENCE_SECONDS} s; try again later")
        clock.sleep(_POLL_SECONDS)


def _is_our_pause(snapshot: Snapshot, memory: Memory) -> bool:
    return memory.brakes.group_paused_at is not None and not snapshot.fleet.group.enabled
