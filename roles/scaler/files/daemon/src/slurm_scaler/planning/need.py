"""What is wanted of each pool: by the queue, and by its own wish for spare and up-to-date nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..demand.estimate import Demand, Share, estimate
from ..state import Stall
from . import stalls
from .members import Member, Standing
from .situation import Situation


class Need:
    def __init__(self, situation: Situation, share: Share, awaited_by: Mapping[str, str]) -> None:
        self.jobs = share.jobs
        self.for_jobs = share.nodes
        idle = sorted(situation.having(Standing.IDLE), key=situation.idle_for, reverse=True)
        free = [*idle, *situation.having(Standing.DRAINED)]
        # The free nodes that waiting jobs keep, with the job's key.
        self.awaited = {
            member.name: awaited_by[member.name]
            for member in free
            if member.name in awaited_by and not situation.is_unused_too_long(member)
        }

        replaceable = not situation.brake
        unused = [member for member in free if member.name not in self.awaited or not replaceable]
        self.retiring: list[Member] = [m for m in unused if replaceable and situation.is_outdated(m)]
        # Those idle longest are the spares, so that a node which a job has just left gets its whole idle time.
        current = [member.name for member in unused if not (replaceable and situation.is_outdated(member))]
        self.spares = frozenset(current[: situation.pool.spare_nodes])

        spares_lacking = situation.pool.spare_nodes - len(self.spares)
        spares_booting = min(len(situation.having(Standing.BOOTING)) - share.booting, spares_lacking)
        self.for_spares = spares_lacking - spares_booting
        self.booting = share.booting + spares_booting

    @property
    def nodes(self) -> int:
        """Further ones, before the pool's maximum."""
        return self.for_jobs + self.for_spares


def of_the_queue(situations: Sequence[Situation], known: Mapping[str, Stall]) -> tuple[Demand, Demand]:
    """What the queue could use, and what it can get while some pool may buy nothing."""
    cluster, rules, now = situations[0].cluster, situations[0].rules, situations[0].snapshot.now
    shelved, one_more = stalls.shelved(known, situations[0].now), stalls.one_more(known)
    supplies = [situation.supply for situation in situations]
    demand = estimate(cluster, supplies, rules.job_wait_time, now, shelved, one_more)
    denied = any(situation.brake and demand.shares[situation.pool.name].nodes for situation in situations)
    if not denied or not any(situation.having(Standing.IDLE, Standing.DRAINED) for situation in situations):
        return demand, demand
    # If a job cannot get all its nodes, the idle ones are released.
    present = [
        replace(supply, maximum=len(each.staying) - len(each.doomed) - each.held_out) if each.brake else supply
        for each, supply in zip(situations, supplies)
    ]
    return demand, estimate(cluster, present, rules.job_wait_time, now, shelved, one_more)


def without_limits(situations: Sequence[Situation], known: Mapping[str, Stall]) -> Demand:
    """What the queue would ask for if every server took jobs, and Slurm had room for all of them."""
    first = situations[0]
    supplies = [replace(each.supply, maximum=each.group.maximum) for each in situations]
    shelved = stalls.shelved(known, first.now)
    return estimate(first.cluster, supplies, first.rules.job_wait_time, first.snapshot.now, shelved)
