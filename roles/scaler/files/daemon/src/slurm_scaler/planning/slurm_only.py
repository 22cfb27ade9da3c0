"""Each pool's supply when no daemon runs. Booting nodes are unknown, and the placeholders show each maximum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..demand.supply import Supply
from ..slurm.model import Cluster, Node
from . import growth_stops, marks, placeholders, shape
from .rules import PoolRules, Rules
from .saved_state import GroupState


def supplies(
    cluster: Cluster,
    rules: Rules,
    partition_features: Mapping[str, tuple[str, ...] | None],
    saved_by_pool: Mapping[str, GroupState],
    now: float,
) -> list[Supply]:
    """`saved_by_pool` has empty states if the state file cannot be read. `now` is on the steady clock."""
    all_placeholders = placeholders.in_cluster(cluster)
    nodes: dict[str, list[Node]] = defaultdict(list)
    for node in cluster.nodes.values():
        elastic = node.dynamic and node.up and node.name not in rules.stable_nodes
        is_ours = elastic and (marks.instance_of(node) or not all_placeholders)
        if is_ours and (pool := _pool_of(node, rules, saved_by_pool)):
            nodes[pool.name].append(node)

    def supply_of(pool: PoolRules) -> Supply:
        placeholder_nodes = [node for node in all_placeholders if placeholders.pool_of(node) == pool.name]
        members, saved = nodes[pool.name], saved_by_pool[pool.name]
        return Supply(
            pool.partition,
            shape.least_of(placeholder_nodes or members)
            or shape.expected(pool, None, partition_features[pool.partition]),
            pool.name,
            pool.price,
            elastic=frozenset(node.name for node in members),
            resumable=frozenset(node.name for node in members if marks.has_reason(node, marks.NodeReason.IDLE)),
            maximum=len(placeholder_nodes) or None,
            launchable=len(placeholder_nodes) - len(members) if placeholder_nodes else None,
            growth_stopped=bool(growth_stops.after_failed_launches(saved.launches, now)),
        )

    return list(map(supply_of, rules.pools))


def _pool_of(node: Node, rules: Rules, saved_by_pool: Mapping[str, GroupState]) -> PoolRules | None:
    """The pool that has recorded the node's instance, else the pool whose nodes it is most like."""

    def unlikeness(pool: PoolRules) -> tuple[bool, bool, bool, int]:
        return (
            marks.instance_of(node) not in saved_by_pool[pool.name].registered,
            not pool.features <= node.shape.features,
            bool(pool.gres) != bool(node.shape.gres),
            abs(pool.cpus - node.shape.cpus),
        )

    return min((pool for pool in rules.pools if pool.partition in node.partitions), key=unlikeness, default=None)
