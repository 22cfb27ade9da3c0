"""What an operator should know of a situation."""

from __future__ import annotations

from collections.abc import Iterator

from .. import hostlist
from . import outsiders, placeholders, shrinking, stalls
from .members import Standing
from .situation import Situation

_LEAK_SUSPECTED_SECONDS = 900


def about(situation: Situation) -> Iterator[str]:
    yield from _about_the_whole(situation)
    for member in situation.having(Standing.LEFT_ALONE, Standing.AILING):
        yield f"{member.name} is {member.standing.value}: {member.detail}"
    for member in situation.having(Standing.IDLE):
        if member.name in situation.demand.nodes_only_named and situation.idle_for(member) >= situation.pool.idle_time:
            yield f"{member.name} is idle, and kept only because a job that cannot start yet names it"
    for instance_id, at in situation.memory.removed_at.items():
        if situation.now - at > _LEAK_SUSPECTED_SECONDS:
            yield f"server {instance_id} still exists after its removal, and is billed; look at it in ECS"
    yield from filter(None, (outsiders.warning(node, situation.snapshot) for node in situation.outsiders))


def _about_the_whole(situation: Situation) -> Iterator[str]:
    group, orders = situation.group, situation.snapshot.orders
    if orders.paused:
        yield f"{orders.paused} is paused until `scaler resume`" + (f": {orders.reason}" if orders.reason else "")
    if situation.brake and orders.paused != "everything":
        yield f"no node is bought: {situation.brake}"
    if situation.maximum < group.maximum:
        yield (
            f"Slurm has room for {situation.maximum} of the group's {group.maximum} nodes; set "
            f"MaxNodeCount={placeholders.slots_needed(situation.other_nodes, group.maximum)} in slurm.conf"
        )
    if not situation.plausible:
        yield "Slurm lists none of slurm.stable-nodes, so its answer is not trusted and nothing is removed"
    elif absent := situation.pool.stable_nodes - situation.cluster.nodes.keys():
        yield f"Slurm does not list the stable nodes {hostlist.fold(absent)}"
    if stalls.shelved(situation.memory.stalls, situation.now):
        yield "some jobs did not start on nodes that fit them, and buy none for now; see `scaler demand`"
    if shrinking.many_look_dead(situation):
        yield "many nodes look dead at once, so they are removed only slowly; check the network and slurmctld"
    if situation.doomed and group.minimum == group.maximum:
        yield f"{situation.doomed[0].name} cannot be replaced, because the group's minimum equals its maximum"
