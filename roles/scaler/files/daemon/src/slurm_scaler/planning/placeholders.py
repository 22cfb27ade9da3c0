"""Nodes in state FUTURE that stand for those that the groups may yet hold.

Slurm refuses at submission a job that its present nodes could never run. With these it accepts the
job, and later runs it on real nodes.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..slurm import gres
from ..slurm.model import Cluster, Node, Shape
from . import marks
from .actions import Action, CreatePlaceholders, DeletePlaceholders, ResetPlaceholders

_PREFIX = "scaler-slot-"
_NAME = re.compile(_PREFIX + r"(?:(?P<pool>[a-z0-9-]+)-)?[0-9a-f]{4}x-\d+")


def is_placeholder(node: Node) -> bool:
    return node.name.startswith(_PREFIX) and node.dynamic and _NAME.fullmatch(node.name) is not None


def pool_of(placeholder: Node) -> str:
    match = _NAME.fullmatch(placeholder.name)
    return (match["pool"] if match else None) or ""


def in_cluster(cluster: Cluster) -> list[Node]:
    return sorted(filter(is_placeholder, cluster.nodes.values()), key=lambda node: (len(node.name), node.name))


def names(pool: str, shape: Shape, count: int) -> list[str]:
    # The shape is part of the name, so that a new set can be created before the old one is deleted.
    identity = f"{shape.cpus} {shape.memory} {shape.cpus_per_core} {sorted(shape.features)}{gres.to_text(shape.gres)}"
    if (shape.sockets, shape.tmp_disk) != (1, 0):
        identity += f" {shape.sockets} {shape.tmp_disk}"
    if shape.topology:
        identity += f" {shape.topology}"
    stem = _PREFIX + "-".join(filter(None, (pool, hashlib.sha256(identity.encode()).hexdigest()[:4])))
    return [f"{stem}x-{number}" for number in range(1, count + 1)]


def count_other_nodes(unmatched: Iterable[Node]) -> int:
    """Nodes that take a slot of MaxNodeCount and are none of ours."""
    return sum(not marks.instance_of(node) for node in unmatched)


def max_node_count_needed(other_nodes: int, maximum: int) -> int:
    """The least MaxNodeCount: every elastic node takes one slot, and its placeholder another."""
    return other_nodes + 2 * maximum


def reconcile(
    cluster: Cluster, placeholder_nodes: Sequence[Node], pools: Mapping[str, tuple[Shape, int] | None]
) -> Iterator[Action]:
    """`pools` gives each one's shape and count, or None for one whose placeholders are to stay as they are."""
    present = {node.name: node for node in placeholder_nodes}
    wanted = {pool: names(pool, *target_set) for pool, target_set in pools.items() if target_set}
    unwanted = present.keys() - {name for each in wanted.values() for name in each}
    unchanged = {pool for pool, target_set in pools.items() if target_set is None}
    stale = sorted(name for name in unwanted if pool_of(present[name]) not in unchanged)

    # New ones first: with no placeholder that fits, Slurm holds the jobs that wait.
    free_entries = cluster.config.max_node_count - len(cluster.nodes)
    for pool, target_set in pools.items():
        missing = [name for name in wanted.get(pool, ()) if name not in cluster.nodes]
        while target_set and missing and (free_entries > 0 or stale):
            if free_entries <= 0:
                free_entries = max(len(stale) // 2, 1)
                yield DeletePlaceholders(
                    "MaxNodeCount leaves no space for the new placeholders", tuple(stale[:free_entries])
                )
                stale = stale[free_entries:]
            (shape, count), made, missing = target_set, missing[:free_entries], missing[free_entries:]
            free_entries -= len(made)
            yield CreatePlaceholders(
                f"so that Slurm accepts jobs for up to {count} future nodes with {shape}", tuple(made), shape
            )
    if stale:
        yield DeletePlaceholders("the scaling group's maximum or node size has changed", tuple(stale))

    not_future = tuple(name for name, node in present.items() if name not in unwanted and "FUTURE" not in node.state)
    if not_future:
        yield ResetPlaceholders("someone changed their state in Slurm", not_future)
