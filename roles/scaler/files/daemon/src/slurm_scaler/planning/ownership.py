"""Which of a group's servers are this cluster's. A copied config can name another cluster's group."""

from __future__ import annotations

from collections.abc import Mapping

from ..cloud.model import Fleet, Instance
from . import matching
from .saved_state import GroupState, Usage
from .snapshot import Snapshot


def serves_this_cluster(snapshot: Snapshot, fleet: Fleet, saved: GroupState) -> bool:
    # A shape is remembered only from nodes that have joined.
    known = saved.serves_this_cluster or saved.shape is not None or bool(saved.registered)
    if known or any(has_joined(snapshot, instance, saved) for instance in fleet.instances):
        return True
    # Nodes from slurm.conf may share only an address with their servers. For every server that is no accident.
    matched = (each.key in snapshot.node_of and not is_claimed_elsewhere(each, saved) for each in fleet.instances)
    return bool(fleet.instances) and all(matched)


def has_joined(snapshot: Snapshot, instance: Instance, saved: GroupState) -> bool:
    if not (node := snapshot.node_of.get(instance.key)):
        return False
    if not matching.by_address_alone(node, instance, snapshot.servers.get(instance.key)):
        return True
    return node.dynamic and not is_claimed_elsewhere(instance, saved)


def is_claimed_elsewhere(instance: Instance, saved: GroupState) -> bool:
    """Of an instance without a node here. A scaler protects a server once it has joined that scaler's cluster."""
    return instance.protected and instance.id not in saved.protected and instance.id not in saved.registered


def is_ours(instance: Instance, saved: GroupState, group_serves_us: bool) -> bool:
    """For an instance without a node here. In a group that others have used, any server may have joined them."""
    usage = saved.usage.get(instance.key)
    requested = usage is not None and usage.requested and saved.used_by_others is False
    ours = group_serves_us or requested or instance.id in saved.protected
    return ours and not is_claimed_elsewhere(instance, saved)


def is_used_by_others(fleet: Fleet, saved: GroupState, usages: Mapping[str, Usage]) -> bool | None:
    """None while that is not known."""
    launched = (instance for instance in fleet.instances if instance.id and not instance.added_by_hand)
    if any(not usages[each.key].requested or is_claimed_elsewhere(each, saved) for each in launched):
        return True
    return fleet.has_launched if saved.used_by_others is None else saved.used_by_others


def unknown_members(snapshot: Snapshot, fleet: Fleet, saved: GroupState) -> list[str]:
    """The names of the group's servers, if nothing shows that the group is this cluster's."""
    if serves_this_cluster(snapshot, fleet, saved):
        return []
    launched = (each for each in fleet.instances if not each.added_by_hand and not each.life_cycle.startswith("REMOV"))
    return [instance.name for instance in launched if not is_ours(instance, saved, group_serves_us=False)]
