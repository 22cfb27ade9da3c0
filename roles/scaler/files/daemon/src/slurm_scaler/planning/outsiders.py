"""Nodes that are neither stable nor in the group: ours that are gone, and other people's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..slurm.model import Node
from . import marks, matching, placeholders
from .actions import Action, DeleteNode, Resume, SetDown
from .marks import Hold
from .members import Member
from .snapshot import Pool, Snapshot


def find(snapshot: Snapshot, pool: Pool, members: Sequence[Member]) -> list[Node]:
    known = pool.stable_nodes.union(member.node.name for member in members if member.node)
    partitions = {pool.partition, pool.stable_partition}
    return [
        node
        for node in snapshot.cluster.nodes.values()
        if node.name not in known
        and not placeholders.is_placeholder(node)
        and (not node.partitions or node.partitions & partitions or marks.instance_of(node))
    ]


def settle(node: Node, snapshot: Snapshot) -> Iterator[Action]:
    instance_id = marks.instance_of(node)
    if is_gone(node, snapshot):
        held = "DOWN" in node.state or node.drained
        if node.name in snapshot.cluster.occupied or not held:
            yield from set_down(node, instance_id or "unknown")
        elif node.name not in snapshot.cluster.reserved:  # deleting its node would delete a reservation
            yield DeleteNode("its server is gone", node.name)
    elif marks.hold_on(node) == (Hold.IDLE, instance_id) and snapshot.fleet.servers.get(instance_id or ""):
        yield Resume("someone took its server out of the group, so it is no longer ours to drain", node.name)


def set_down(node: Node, instance_id: str) -> Iterator[Action]:
    """Slurm would take minutes to notice. Setting the node down requeues its jobs now."""
    if "DOWN" not in node.state:
        yield SetDown("its server is gone", node.name, instance_id)


def warning(node: Node, snapshot: Snapshot) -> str | None:
    hold = marks.hold_on(node)
    if is_gone(node, snapshot) or (hold and hold[0] is Hold.REMOVING):
        return None
    if any(not instance.key and matching.started_since(node, instance) for instance in snapshot.fleet.instances):
        return None  # it may be an instance that the group cannot name yet
    advice = "it is neither in the scaling group nor in slurm.stable-nodes, and is left alone"
    if "DOWN" in node.state:
        return f"node:[{node.name}] is DOWN; {advice}"
    return f"node:[{node.name}] status isn't DOWN; {advice}. If it is a stable node, add it there"


def is_gone(node: Node, snapshot: Snapshot) -> bool:
    if not node.dynamic:
        return False
    if instance_id := marks.instance_of(node):
        return snapshot.fleet.is_gone(instance_id)
    # A server that came and went while no scaler ran: it has the group's kind of name, and Slurm has given up on it.
    if not {"DOWN", "NOT_RESPONDING"} <= node.state or node.drained:
        return False
    prefix = matching.plain(snapshot.fleet.group.configuration_name)
    return bool(prefix and re.fullmatch(rf"{re.escape(prefix)}-[a-z0-9]{{8}}", matching.plain(node.name)))
