"""Finds scaling groups that have our name but belong to another cluster, as happens with a copied inventory."""

from __future__ import annotations

from collections.abc import Iterable

from .declared import Cluster, Wanted
from .found import Account, FoundGroup, Member

UNMARKED = "unmarked"


def unconfirmed_groups(groups: Iterable[FoundGroup], wanted: Wanted) -> list[FoundGroup]:
    """The groups that the run would change, and whose mark does not name this cluster."""
    if wanted.cluster is None:
        return []
    adopted = {declared.adopt for declared in wanted.groups or ()}
    return [
        group
        for group in groups
        if group.status != "DELETING"
        and (group.id in adopted or (group.mark and group.mark.owner == wanted.owner))
        and _marked_cluster(group) != wanted.cluster.id
    ]


def foreign_groups(account: Account, wanted: Wanted) -> list[FoundGroup]:
    unconfirmed, cluster = unconfirmed_groups(account.groups, wanted), wanted.cluster
    if cluster is None:
        return []
    ours = [group for group in unconfirmed if _is_ours(group, account.members.get(group.id, []), cluster)]
    # An empty group is ours if it has the same mark as a group that is known to be ours.
    our_marks = {(group.mark.owner, group.mark.cluster) for group in ours if group.mark}
    return [
        group
        for group in unconfirmed
        if group not in ours and not (group.mark and (group.mark.owner, group.mark.cluster) in our_marks)
    ]


def explain(group: FoundGroup, cluster: Cluster, advice: str) -> str:
    if _marked_cluster(group) != UNMARKED:
        why = f"belongs to the cluster {_marked_cluster(group)}, but this is {cluster.id or 'a host without Slurm'}"
    elif group.members:
        why = "may belong to another cluster, because none of its servers is a node of this Slurm cluster"
    else:
        why = "may belong to another cluster, because the scaler on this master does not use it"
    return (
        f"The scaling group {group.name} ({group.id}) {why}. {advice} "
        f"If no other cluster uses the group, set `take_over_from: {_marked_cluster(group)}` in scaler_cloud."
    )


def _marked_cluster(group: FoundGroup) -> str:
    return group.mark.cluster if group.mark and group.mark.cluster else UNMARKED


def _is_ours(group: FoundGroup, members: list[Member], cluster: Cluster) -> bool:
    if _marked_cluster(group) == cluster.take_over_from or any(_is_known(member, cluster) for member in members):
        return True
    if not group.mark and not group.members:  # made by hand and named in `adopt`, and it runs no job
        return True
    return _marked_cluster(group) == UNMARKED and group.id in cluster.groups


def _is_known(member: Member, cluster: Cluster) -> bool:
    return member.id in cluster.instances or member.name.lower().replace("_", "-") in cluster.nodes
