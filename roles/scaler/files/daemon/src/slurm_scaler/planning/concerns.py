"""What an operator should know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import hostlist
from ..demand.estimate import Demand
from ..slurm.model import Cluster, Node
from ..state import Memory
from . import outsiders, placeholders, shrinking, stalls
from .members import Standing
from .rules import Rules
from .situation import Situation

_LEAK_SUSPECTED_SECONDS = 900


def is_plausible(cluster: Cluster, rules: Rules) -> bool:
    return not rules.stable_nodes or not cluster.nodes.keys().isdisjoint(rules.stable_nodes)


def about(
    situations: Sequence[Situation], demand: Demand, memory: Memory, other_nodes: int, strangers: Sequence[Node]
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
    if not is_plausible(snapshot.cluster, rules):
        yield "Slurm lists none of slurm.stable-nodes, so its answer is not trusted and nothing is removed"
    elif absent := rules.stable_nodes.difference(snapshot.cluster.nodes):
        yield f"Slurm does not list the stable nodes {hostlist.fold(absent)}"
    if stalls.shelved(memory.stalls, snapshot.now):
        yield "some jobs did not start on nodes that fit them, and buy none for now; see `scaler demand`"
    for situation in situations:
        yield from map(situation.pool.about, _about_a_pool(situation))
    yield from outsiders.warnings(strangers, snapshot)


def lack(declared: Sequence[str]) -> str:
    return f"its nodes register without {', '.join(declared)}, so jobs that need that get none; mend the image"


def _about_a_pool(situation: Situation) -> Iterator[str]:
    if shrinking.many_look_dead(situation):
        yield "many nodes look dead at once, so they are removed only slowly; check the network and slurmctld"
    if situation.lacking:
        yield lack(situation.lacking)
    group = situation.group
    worn = [*situation.doomed, *filter(situation.is_outdated, situation.having(Standing.IDLE))]
    if worn and group.minimum == group.maximum:
        yield f"{worn[0].name} cannot be replaced, because the group's minimum equals its maximum"
    elif worn and situation.grows_by_policy and len(situation.staying) <= group.minimum:
        yield f"{worn[0].name} cannot be replaced until the group's policy grows it past its minimum"
    for member in situation.having(Standing.LEFT_ALONE, Standing.AILING):
        yield f"{member.name} is {member.standing.value}: {member.detail}"
    for instance_id, at in situation.memory.removed_at.items():
        if situation.now - at > _LEAK_SUSPECTED_SECONDS:
            yield f"server {instance_id} still exists after its removal, and is billed; look at it in ECS"
