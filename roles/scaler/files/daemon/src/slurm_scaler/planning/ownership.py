"""Which of a group's servers are this cluster's. A copied config can name another cluster's group."""

from __future__ import annotations

from collections.abc import Mapping

from ..cloud.model import Fleet, Instance
from ..state import GroupMemory, Usage
from . import matching
from .snapshot import Snapshot


def serves_this_cluster(snapshot: Snapshot, fleet: Fleet, memory: GroupMemory) -> bool:
    # A shape is remembered only from nodes that have joined.
    known = memory.serves_this_cluster or memory.shape is not None or bool(memory.registered)
    if known or any(has_joined(snapshot, instance, memory) for instance in fleet.instances):
        return True
    # Nodes from slurm.conf may share only an address with their servers. For every server that is no accident.
    matched = (each.key in snapshot.node_of and not is_claimed_elsewhere(each, memory) for each in fleet.instances)
    return bool(fleet.instances) and all(matched)


def has_joined(snapshot: Snapshot, instance: Instance, memory: GroupMemory) -> bool:
    if not (node := snapshot.node_of.get(instance.key)):
        return False
    if not matching.by_address_alone(node, instance, snapshot.servers.get(instance.key)):
        return True
    return node.dynamic and not is_claimed_elsewhere(instance, memory)


def is_claimed_elsewhere(instance: Instance, memory: GroupMemory) -> bool:
    """Of an instance without a node here. A scaler protects a server once it has joined that scaler's cluster."""
    return instance.protected and instance.id not in memory.protected and instance.id not in memory.registered


def is_ours(instance: Instance, memory: GroupMemory, group_serves_us: bool) -> bool:
    """Of an instance without a node here. If others have used the group, even what we ordered may have joined them."""
    usage = memory.usage.get(instance.key)
    ordered = usage is not None and usage.ordered and memory.used_by_others is False
    ours = group_serves_us or ordered or instance.id in memory.protected
    return ours and not is_claimed_elsewhere(instance, memory)


def is_used_by_others(fleet: Fleet, memory: GroupMemory, usages: Mapping[str, Usage]) -> bool | None:
    """None while that is not known."""
    launched = (instance for instance in fleet.instances if instance.id and not instance.added_by_hand)
    if any(not usages[each.key].ordered or is_claimed_elsewhere(each, memory) for each in launched):
        return True
    return fleet.has_launched if memory.used_by_others is None else memory.used_by_others


def unknown_members(snapshot: Snapshot, fleet: Fleet, memory: GroupMemory) -> list[str]:
    """The names of the group's servers, if nothing shows that the group is this cluster's."""
    if serves_this_cluster(snapshot, fleet, memory):
        return []
    launched = (each for each in fleet.instances if not each.added_by_hand and not each.life_cycle.startswith("REMOV"))
    return [instance.name for instance in launched if not is_ours(instance, memory, group_serves_us=False)]
