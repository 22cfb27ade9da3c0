"""What the pools can give, where no daemon says so. Booting nodes are unknown; placeholders tell each maximum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..demand.supply import Supply
from ..slurm.model import Cluster, Node
from ..state import GroupMemory
from . import brakes, marks, placeholders, shape
from .rules import Pool, Rules


def supplies(
    cluster: Cluster,
    rules: Rules,
    partition_features: Mapping[str, tuple[str, ...] | None],
    memories: Mapping[str, GroupMemory],
    now: float,
) -> list[Supply]:
    """`memories` are by pool, and blank where the daemon's cannot be read. `now` is on the steady clock."""
    all_slots = placeholders.in_cluster(cluster)
    nodes: dict[str, list[Node]] = defaultdict(list)
    for node in cluster.nodes.values():
        elastic = node.dynamic and node.up and node.name not in rules.stable_nodes
        if elastic and (marks.instance_of(node) or not all_slots) and (pool := _pool_of(node, rules, memories)):
            nodes[pool.name].append(node)

    def supply_of(pool: Pool) -> Supply:
        slots, members = [slot for slot in all_slots if placeholders.pool_of(slot) == pool.name], nodes[pool.name]
        memory = memories[pool.name]
        return Supply(
            pool.partition,
            shape.least_of(slots or members) or shape.expected(pool, None, partition_features[pool.partition]),
            pool.name,
            pool.price,
            elastic=frozenset(node.name for node in members),
            resumable=frozenset(node.name for node in members if (marks.hold_on(node) or [None])[0] is marks.Hold.IDLE),
            maximum=len(slots) or None,
            for_sale=len(slots) - len(members) if slots else None,
            braked=bool(brakes.why_no_growth(memory.brakes, now)),
        )

    return list(map(supply_of, rules.pools))


def _pool_of(node: Node, rules: Rules, memories: Mapping[str, GroupMemory]) -> Pool | None:
    """The one that remembers the node's instance, else the one whose nodes it is most like."""

    def unlikeness(pool: Pool) -> tuple[bool, bool, bool, int]:
        return (
            marks.instance_of(node) not in memories[pool.name].registered,
            not pool.features <= node.shape.features,
            bool(pool.gres) != bool(node.shape.gres),
            abs(pool.cpus - node.shape.cpus),
        )

    return min((pool for pool in rules.pools if pool.partition in node.partitions), key=unlikeness, default=None)
