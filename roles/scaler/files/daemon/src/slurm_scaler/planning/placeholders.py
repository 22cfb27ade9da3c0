"""Nodes in state FUTURE that stand for those the group may yet hold.

Slurm refuses at submission a job that its present nodes could never run. With these it accepts the
job, and later runs it on real nodes.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Container, Iterator

from ..slurm.model import Cluster, Node, Shape
from . import marks
from .actions import Action, CreatePlaceholders, DeletePlaceholders, ResetPlaceholders

_NAME = re.compile(r"scaler-slot-[0-9a-f]{4}x-\d+")


def is_placeholder(node: Node) -> bool:
    return node.dynamic and _NAME.fullmatch(node.name) is not None


def in_cluster(cluster: Cluster) -> list[Node]:
    return sorted(filter(is_placeholder, cluster.nodes.values()), key=lambda node: (len(node.name), node.name))


def names(shape: Shape, count: int) -> list[str]:
    # The shape is part of the name, so that a new set can stand before the old one goes.
    identity = f"{shape.cpus} {shape.memory} {shape.cpus_per_core} {sorted(shape.features)}"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:4]
    return [f"scaler-slot-{digest}x-{number}" for number in range(1, count + 1)]


def count_other_nodes(cluster: Cluster, member_nodes: Container[str]) -> int:
    """Nodes that take a slot of MaxNodeCount and are none of ours."""
    return sum(
        node.name not in member_nodes and not is_placeholder(node) and not marks.instance_of(node)
        for node in cluster.nodes.values()
    )


def slots_needed(other_nodes: int, maximum: int) -> int:
    """The least MaxNodeCount: every elastic node takes one slot, and its placeholder another."""
    return other_nodes + 2 * maximum


def reconcile(cluster: Cluster, shape: Shape, count: int) -> Iterator[Action]:
    present = {node.name: node for node in in_cluster(cluster)}
    wanted = names(shape, count)
    missing = [name for name in wanted if name not in present]
    stale = sorted(present.keys() - set(wanted))

    # New ones first: with no placeholder that fits, Slurm holds the jobs that wait.
    free_slots = cluster.config.max_node_count - len(cluster.nodes)
    reason = f"so that Slurm accepts jobs for up to {count} nodes of {shape}"
    while missing:
        if free_slots > 0:
            yield CreatePlaceholders(reason, tuple(missing[:free_slots]), shape)
            missing = missing[free_slots:]
        if not missing or not stale:
            break
        free_slots = max(len(stale) // 2, 1)
        yield DeletePlaceholders("to make room for their successors", tuple(stale[:free_slots]))
        stale = stale[free_slots:]
    if stale:
        yield DeletePlaceholders("the group's maximum or its nodes' shape has changed", tuple(stale))

    woken = tuple(name for name in wanted if name in present and "FUTURE" not in present[name].state)
    if woken:
        yield ResetPlaceholders("someone changed their state", woken)
