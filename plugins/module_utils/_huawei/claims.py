"""Which of the groups that bear a scaler's name are this cluster's. A copied inventory has the same name."""

from __future__ import annotations

from collections.abc import Iterable

from .declared import Cluster, Wanted
from .found import Account, FoundGroup, Member

UNMARKED = "unmarked"


def in_question(groups: Iterable[FoundGroup], wanted: Wanted) -> list[FoundGroup]:
    """Those that the run would touch, and that do not say that they are this cluster's."""
    if wanted.cluster is None:
        return []
    adopted = {declared.adopt for declared in wanted.groups or ()}
    return [
        group
        for group in groups
        if group.status != "DELETING"
        and (group.id in adopted or (group.mark and group.mark.owner == wanted.owner))
        and _maker(group) != wanted.cluster.id
    ]


def foreign_groups(account: Account, wanted: Wanted) -> list[FoundGroup]:
    doubtful, cluster = in_question(account.groups, wanted), wanted.cluster
    if cluster is None:
        return []
    ours = [group for group in doubtful if _shows_as_ours(group, account.members.get(group.id, []), cluster)]
    # An empty pool goes with the pools that were made together with it.
    makers = {(group.mark.owner, group.mark.cluster) for group in ours if group.mark}
    return [
        group
        for group in doubtful
        if group not in ours and not (group.mark and (group.mark.owner, group.mark.cluster) in makers)
    ]


def explain(group: FoundGroup, cluster: Cluster, mend: str) -> str:
    if _maker(group) != UNMARKED:
        why = f"belongs to the cluster {_maker(group)}, and this is {cluster.id or 'a host without Slurm'}"
    elif group.members:
        why = "has servers, and this Slurm knows none of them, so it may be another cluster's"
    else:
        why = "is not served by this master, so it may be another cluster's"
    return (
        f"The group {group.name} ({group.id}) {why}. {mend}"
        f"If no other cluster uses it, set `take_over_from: {_maker(group)}` in scaler_cloud"
    )


def _maker(group: FoundGroup) -> str:
    return group.mark.cluster if group.mark and group.mark.cluster else UNMARKED


def _shows_as_ours(group: FoundGroup, members: list[Member], cluster: Cluster) -> bool:
    if _maker(group) == cluster.take_over_from or any(_is_known(member, cluster) for member in members):
        return True
    if not group.mark and not group.members:  # made by hand and named in `adopt`, with no job to lose
        return True
    return _maker(group) == UNMARKED and group.id in cluster.groups


def _is_known(member: Member, cluster: Cluster) -> bool:
    return member.id in cluster.instances or member.name.lower().replace("_", "-") in cluster.nodes
