"""Nodes that are neither stable nor in a group: those of deleted servers, and those of other people."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..slurm.model import Node
from . import marks, matching
from .actions import Action, DeleteNode, Resume, SetDown
from .marks import NodeReason
from .members import SERVER_GONE, drained_by_operator
from .rules import Rules
from .snapshot import Snapshot


def find(snapshot: Snapshot, rules: Rules) -> list[Node]:
    partitions = {*rules.partitions, rules.stable_partition}
    return [
        node
        for node in snapshot.unmatched
        if node.name not in rules.stable_nodes
        and not node.unreadable
        and (not node.partitions or not node.partitions.isdisjoint(partitions) or marks.instance_of(node))
    ]


def clean_up(node: Node, snapshot: Snapshot, rules: Rules) -> Iterator[Action]:
    instance_id = marks.instance_of(node)
    if is_gone(node, snapshot, rules):
        held = "DOWN" in node.state or node.drained
        if node.name in snapshot.cluster.occupied or not held:
            yield from set_down(node, instance_id or "unknown")
        elif node.name not in snapshot.cluster.reserved:  # deleting its node would delete a reservation
            yield DeleteNode(SERVER_GONE, node.name)
    elif snapshot.unread:
        return  # its server may be in a group that could not be read
    elif instance_id and marks.reason_on(node) == (NodeReason.IDLE, instance_id) and snapshot.servers.get(instance_id):
        yield Resume("its server was taken out of the scaling group, so the scaler no longer manages it", node.name)


def set_down(node: Node, instance_id: str) -> Iterator[Action]:
    """Slurm would take minutes to notice. Setting the node down requeues its jobs now."""
    if "DOWN" not in node.state:
        yield SetDown(SERVER_GONE, node.name, instance_id)


def warnings(nodes: Sequence[Node], snapshot: Snapshot, rules: Rules) -> Iterator[str]:
    advice = "it is neither in the scaling group nor in slurm.stable-nodes, so the scaler ignores it"
    nameless = [instance for instance in snapshot.instances if not instance.key]
    for node in nodes:
        being_removed = marks.has_reason(node, NodeReason.REMOVING)
        if is_gone(node, snapshot, rules) or being_removed or (snapshot.unread and node.dynamic):
            continue
        if snapshot.servers.get(marks.instance_of(node) or ""):
            continue  # it was ours, and is reported as billed once it has no job
        if nameless and any(matching.started_since(node, instance) for instance in nameless):
            continue  # it may be an instance that the group cannot name yet
        if "DOWN" in node.state:
            yield f"node:[{node.name}] is DOWN; {advice}"
        else:
            yield f"node:[{node.name}] status isn't DOWN; {advice}. If it is permanent, add it to slurm.stable-nodes"


def is_gone(node: Node, snapshot: Snapshot, rules: Rules) -> bool:
    if not node.dynamic:
        return False
    if instance_id := marks.instance_of(node):
        return snapshot.is_gone(instance_id)
    # A server launched and deleted while no scaler ran: it has the group's kind of name, and Slurm has set it down.
    if not {"DOWN", "NOT_RESPONDING"} <= node.state or drained_by_operator(node, rules):
        return False
    prefixes = filter(None, (matching.normalised(fleet.group.configuration_name) for fleet in snapshot.fleets.values()))
    return any(
        re.fullmatch(rf"{re.escape(prefix)}-[a-z0-9]{{8}}", matching.normalised(node.name)) for prefix in prefixes
    )
