"""What an operator should know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import hostlist
from ..slurm.model import Cluster, Node
from ..state import Memory
from . import growing, outsiders, placeholders, shape, shrinking, stalls
from .members import Standing
from .rules import Rules
from .situation import Situation
from .snapshot import Snapshot


def why_implausible(cluster: Cluster, rules: Rules) -> str | None:
    """Why Slurm's answer cannot show that a node is free."""
    if rules.stable_nodes and cluster.nodes.keys().isdisjoint(rules.stable_nodes):
        return "Slurm lists none of slurm.stable-nodes"
    return why_jobs_may_be_hidden(cluster)


def why_jobs_may_be_hidden(cluster: Cluster) -> str | None:
    if not cluster.occupied <= cluster.nodes.keys():
        job = next(job for job in cluster.placed if not job.nodes <= cluster.nodes.keys())
        return f"job {job.id} is on {hostlist.fold(job.nodes - cluster.nodes.keys())}, which Slurm does not list"
    return next((f"{each.what} may hold any node" for each in cluster.unreadable if each.may_hold_nodes), None)


def unreadable(snapshot: Snapshot) -> Iterator[str]:
    for pool, error in snapshot.unread.items():
        yield f"pool {pool} neither grows nor shrinks until its group can be read: {error}"
    for record in snapshot.cluster.unreadable:
        yield f"Slurm's record of {record.what} was not understood: {record.why}"
    for node in snapshot.cluster.nodes.values():
        if node.unreadable:
            yield f"Slurm's record of node {node.name} was not understood, so it is left alone: {node.unreadable}"


def about(
    situations: Sequence[Situation], memory: Memory, other_nodes: int, strangers: Sequence[Node]
) -> Iterator[str]:
    snapshot, rules = situations[0].snapshot, situations[0].rules
    orders = snapshot.orders
    if orders.paused:
        yield f"{orders.paused} is paused until `scaler resume`" + (f": {orders.reason}" if orders.reason else "")
    for situation in situations:
        if situation.brake and orders.paused != "everything":
            yield situation.pool.about(f"no node is bought: {situation.brake}")
    room, maximum = sum(each.maximum for each in situations), sum(each.group.maximum for each in situations)
    if room < maximum:
        owner = "pools'" if len(situations) > 1 else "group's"
        yield (
            f"Slurm has room for {room} of the {owner} {maximum} nodes; set "
            f"MaxNodeCount={placeholders.slots_needed(other_nodes, maximum)} in slurm.conf"
        )
    if why := why_implausible(snapshot.cluster, rules):
        yield f"{why}, so its answer is not trusted and nothing is removed"
    elif absent := rules.stable_nodes.difference(snapshot.cluster.nodes):
        yield f"Slurm does not list the stable nodes {hostlist.fold(absent)}"
    if shelved := stalls.did_not_start(memory.stalls, snapshot.steady):
        jobs = growing.name_jobs(shelved, snapshot.cluster)
        yield f"these jobs did not start on their nodes, and buy none for now: {jobs}; see `scaler demand`"
    for situation in situations:
        yield from map(situation.pool.about, _about_a_pool(situation))
    yield from outsiders.warnings(strangers, snapshot, rules)


def lack(declared: Sequence[str]) -> str:
    return f"its nodes register without {', '.join(declared)}, so jobs that need that get none; fix the image"


def _about_a_pool(situation: Situation) -> Iterator[str]:
    if shrinking.many_look_dead(situation):
        yield "many nodes look dead at once, so they are removed only slowly; check the network and slurmctld"
    if situation.lacking:
        yield lack(situation.lacking)
    if (
        shape.is_far_below(situation.shape, situation.fleet.flavor)
        and situation.cluster.waiting
        and not situation.staying
    ):
        yield (
            f"its last nodes registered with {situation.shape}, far below their flavour, so larger jobs get "
            "none. If that was a faulty server, `scaler resume` forgets it"
        )
    group = situation.group
    worn = [*situation.doomed, *filter(situation.is_outdated, situation.having(Standing.IDLE))]
    if worn and group.minimum == group.maximum:
        yield f"{worn[0].name} cannot be replaced, because the group's minimum equals its maximum"
    elif worn and situation.grows_by_policy and len(situation.staying) <= group.minimum:
        yield f"{worn[0].name} cannot be replaced until the group's policy grows it past its minimum"
    for member in situation.having(Standing.LEFT_ALONE, Standing.AILING):
        yield f"{member.name} is {member.standing.value}: {member.detail}"
