"""What preflight says of a Slurm on which the scaler may not work."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ..slurm import conf_file
from ..slurm.model import Config, Node
from ..wording import slurm_version

NEWEST_TESTED = (26, 5)
_FIRST_WITH_DYNAMIC_TOPOLOGY = (25, 5)
_TREE = "topology/tree"
# These leave a partition alone unless some of its nodes are in them.
_OPTIONAL_TOPOLOGIES = ("topology/block", "topology/ring", "topology/torus3d")


def version_warning(config: Config) -> str | None:
    if config.version <= NEWEST_TESTED:
        return None
    return (
        f"Slurm {slurm_version(config.version)} is newer than {slurm_version(NEWEST_TESTED)}, the newest on which the "
        "scaler was tested; submit a few jobs, and compare `scaler demand` with what they need"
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
        return f"cannot tell from topology.yaml whether new nodes can join partition {partition}: {error}"
    topology = in_file or config.topology
    members = [node for node in nodes if partition in node.partitions]
    if any(node.dynamic and node.shape.topology for node in members):
        return None
    if topology == _TREE and can_join:
        trouble = "Slurm refuses every job without -N1"
    elif topology in _OPTIONAL_TOPOLOGIES and not all(node.dynamic for node in members):
        trouble = "Slurm may refuse jobs that need new nodes beside those in it"
    else:
        return None
    fix = "give the new nodes a partition of their own"
    if can_join:
        fix = (
            "set `Topology: NAME:UNIT` (as in default:switch1) in scaler_node_settings, make the image again, "
            "and run `srun -N1 true` so that the scaler learns it from a node; "
            "or give the partition a flat topology in topology.yaml"
        )
    return f"partition {partition} uses {topology}, which no dynamic node has joined, so {trouble}; {fix}"
