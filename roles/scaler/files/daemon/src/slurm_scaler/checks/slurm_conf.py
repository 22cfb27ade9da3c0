"""The lines that slurm.conf needs so that new nodes can join."""

from __future__ import annotations

from .. import hostlist
from ..planning import placeholders
from ..planning.rules import Rules
from ..planning.snapshot import Snapshot
from ..slurm.model import Cluster
from .finding import Finding

_FIRST_WITH_DYNAMIC_FANOUT = (23, 11)
_NO_FANOUT = 65533
_DEFAULT_FEATURE = "burst"


def check(rules: Rules, snapshot: Snapshot) -> Finding:
    cluster, config = snapshot.cluster, snapshot.cluster.config
    lines = []
    if config.select_type != "select/cons_tres":
        lines.append("SelectType=select/cons_tres")
    if config.version < _FIRST_WITH_DYNAMIC_FANOUT and config.tree_width < _NO_FANOUT:
        lines.append(f"TreeWidth={_NO_FANOUT}")
    if not (gres_types := {gres.name for pool in rules.pools for gres in pool.gres}) <= config.gres_types:
        lines.append(f"GresTypes={','.join(sorted(gres_types | config.gres_types))}")
    if len(snapshot.fleets) == len(rules.pools):
        others = placeholders.count_other_nodes(snapshot.unmatched) + len(rules.stable_nodes - cluster.nodes.keys())
        needed = placeholders.max_node_count_needed(
            others, sum(fleet.group.maximum for fleet in snapshot.fleets.values())
        )
        if config.max_node_count < needed:
            lines.append(f"MaxNodeCount={needed}")
    for partition in rules.partitions:
        if snapshot.partition_features[partition] is None:
            lines += _partition_lines(rules, cluster, partition)
    if lines:
        return Finding("slurm.conf", False, "\n".join([f"set these in {config.path} and restart slurmctld:", *lines]))
    return Finding("slurm.conf", True, f"new nodes can join {', '.join(rules.partitions)}")


def _partition_lines(rules: Rules, cluster: Cluster, partition: str) -> list[str]:
    """A NodeSet for each pool, by a feature that no other partition's pool has."""
    elsewhere = frozenset().union(*(pool.features for pool in rules.pools if pool.partition != partition))
    fallback = _DEFAULT_FEATURE if len(rules.partitions) == 1 else partition
    sets = {
        min(pool.features - elsewhere, default=fallback): "-".join(filter(None, ("elastic", pool.name)))
        for pool in rules.pools
        if pool.partition == partition
    }
    static = [node.name for node in cluster.nodes.values() if partition in node.partitions and not node.dynamic]
    nodes = ",".join(filter(None, (hostlist.fold(static), *sets.values())))
    rest = "  # keep the line's other settings" if partition in cluster.partitions else ""
    node_sets = [f"NodeSet={name} Feature={feature}" for feature, name in sets.items()]
    return [*node_sets, f"PartitionName={partition} Nodes={nodes}{rest}"]
