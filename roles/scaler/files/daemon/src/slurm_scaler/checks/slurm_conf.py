"""Whether new nodes can join this Slurm: its version, its topology, and the lines that slurm.conf needs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from .. import hostlist
from ..planning import placeholders
from ..planning.rules import Rules
from ..planning.snapshot import Snapshot
from ..slurm import conf_file
from ..slurm.model import Cluster, Config, Node
from ..wording import slurm_version
from .finding import Finding

_FIRST_WITH_DYNAMIC_FANOUT = (23, 11)
_NO_FANOUT = 65533
_DEFAULT_FEATURE = "burst"
NEWEST_TESTED = (26, 5)
_FIRST_WITH_DYNAMIC_TOPOLOGY = (25, 5)
_TREE = "topology/tree"
# These affect a partition only if some of its nodes are in them.
_OPTIONAL_TOPOLOGIES = ("topology/block", "topology/ring", "topology/torus3d")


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
    return Finding("slurm.conf", True, f"new nodes can join partition {', '.join(rules.partitions)}")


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


def version_warning(config: Config) -> str | None:
    if config.version <= NEWEST_TESTED:
        return None
    return (
        f"Slurm {slurm_version(config.version)} is newer than {slurm_version(NEWEST_TESTED)}, the newest version "
        "tested with the scaler; submit a few jobs, and check that `scaler demand` shows the nodes that they need"
    )


def topology_obstacle(config: Config) -> str | None:
    """A topology in which no job can run on a new node."""
    if config.topology != _TREE or config.version >= _FIRST_WITH_DYNAMIC_TOPOLOGY:
        return None
    return (
        f"dynamic nodes cannot join {_TREE} on Slurm {slurm_version(config.version)}, so no job would run on them; "
        f"remove TopologyPlugin from {config.path}, "
        f"or upgrade to {slurm_version(_FIRST_WITH_DYNAMIC_TOPOLOGY)} or later"
    )


def topology_warning(config: Config, partition: str, nodes: Iterable[Node]) -> str | None:
    """Only a warning, since jobs with -N1 run, and what an image sets is not known until its node has joined."""
    can_join = config.version >= _FIRST_WITH_DYNAMIC_TOPOLOGY
    try:
        in_file = conf_file.partition_topology(Path(config.path), config.cluster, partition) if can_join else None
    except (OSError, ValueError) as error:
        return (
            f"cannot tell from topology.yaml whether new nodes can join partition {partition}: {error}. This does not "
            f"stop the scaler from adding nodes. Check that file, which is in the folder of {config.path}"
        )
    topology = in_file or config.topology
    members = [node for node in nodes if partition in node.partitions]
    if any(node.dynamic and node.shape.topology for node in members):
        return None
    if topology == _TREE and can_join:
        problem = "Slurm refuses every job without -N1"
    elif topology in _OPTIONAL_TOPOLOGIES and not all(node.dynamic for node in members):
        problem = "Slurm may refuse jobs that need both new nodes and nodes in the topology"
    else:
        return None
    fix = "give the new nodes a partition of their own"
    if can_join:
        fix = (
            "set `Topology: NAME:UNIT` (as in default:switch1) in scaler_node_settings, where NAME is the topology "
            "and UNIT is the leaf switch or block for new nodes; build the node image again, "
            f"and run `srun -N1 true` with `-p {partition}` so that the scaler reads the topology from a node; "
            "or give the partition a flat topology in topology.yaml"
        )
    return f"partition {partition} uses {topology}, which no dynamic node has joined, so {problem}; {fix}"
