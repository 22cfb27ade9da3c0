"""Which of a group's servers are this cluster's. A copied config can name another cluster's group."""

from __future__ import annotations

from ..cloud.model import Fleet, Instance
from ..state import GroupMemory
from .snapshot import Snapshot


def serves_this_cluster(snapshot: Snapshot, fleet: Fleet, memory: GroupMemory) -> bool:
    # A shape is remembered only from nodes that have joined.
    known = memory.serves_this_cluster or memory.shape is not None or bool(memory.registered)
    return known or any(instance.key in snapshot.node_of for instance in fleet.instances)


def is_claimed_elsewhere(instance: Instance, memory: GroupMemory) -> bool:
    """Of an instance without a node here. A scaler protects a server once it has joined that scaler's cluster."""
    return instance.protected and instance.id not in memory.protected and instance.id not in memory.registered


def is_ours(instance: Instance, memory: GroupMemory, group_serves_us: bool) -> bool:
    """Of an instance without a node here."""
    usage = memory.usage.get(instance.key)
    asked_for = instance.id in memory.protected or (usage is not None and usage.ordered)
    return (group_serves_us or asked_for) and not is_claimed_elsewhere(instance, memory)


def unknown_members(snapshot: Snapshot, fleet: Fleet, memory: GroupMemory) -> list[str]:
    """The names of the group's servers, if nothing shows that the group is this cluster's."""
    if serves_this_cluster(snapshot, fleet, memory):
        return []
    launched = (each for each in fleet.instances if not each.added_by_hand and not each.life_cycle.startswith("REMOV"))
    return [instance.name for instance in launched if not is_ours(instance, memory, group_serves_us=False)]
