"""What a new node will be like."""

from __future__ import annotations

from collections.abc import Sequence

from ..cloud.model import Flavor
from ..slurm import gres
from ..slurm.model import Node, Shape
from .rules import PoolRules

# The Java scaler accepts any positive `memory`, so a value that is too small for a server is ignored.
_MIN_CREDIBLE_MEMORY = 512
# Generous, so that no job is ruled out before the first node has registered.
_ASSUMED_MEMORY_PER_CPU = 16384
# A node registers with less than its flavour has. A job that asks for all of that would get a node and never start.
_KERNEL_MEMORY_SHARE = 0.05
_MIN_KERNEL_MEMORY = 256
_FAR_BELOW = 0.75


def least_of(nodes: Sequence[Node]) -> Shape | None:
    """What every one of these nodes offers."""
    if not nodes:
        return None
    smallest = min((node.shape for node in nodes), key=lambda shape: (shape.cpus, -shape.cpus_per_core, shape.sockets))
    return Shape(
        cpus=smallest.cpus,
        memory=min(node.shape.memory for node in nodes),
        cpus_per_core=smallest.cpus_per_core,
        features=frozenset.intersection(*(node.shape.features for node in nodes)),
        gres=gres.common(node.shape.gres for node in nodes),
        sockets=smallest.sockets,
        tmp_disk=min(node.shape.tmp_disk for node in nodes),
        topology=max(node.shape.topology for node in nodes),  # any place in it lets Slurm accept wide jobs
    )


def is_far_below(shape: Shape | None, flavor: Flavor | None) -> bool:
    return shape is not None and flavor is not None and shape.memory < _FAR_BELOW * flavor.memory


def expected(pool: PoolRules, flavor: Flavor | None, joining_features: Sequence[str] | None) -> Shape:
    """The shape to assume until a node has registered."""
    features = pool.features
    if joining_features and features.isdisjoint(joining_features):
        features |= {joining_features[0]}
    credible = pool.memory if pool.memory and pool.memory >= _MIN_CREDIBLE_MEMORY else None
    if flavor:
        memory = flavor.memory - max(int(flavor.memory * _KERNEL_MEMORY_SHARE), _MIN_KERNEL_MEMORY)
        return Shape(flavor.cpus, max(memory, 1), features=features, gres=pool.gres)
    return Shape(pool.cpus, credible or pool.cpus * _ASSUMED_MEMORY_PER_CPU, features=features, gres=pool.gres)
