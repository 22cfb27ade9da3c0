"""Checks the outcome of buying, resuming or keeping nodes for a job. One that starts no job counts against that job.

The job is then set aside, for a time that doubles. This bounds the price of all that the estimate gets wrong.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ..demand.estimate import Demand
from ..slurm.model import WaitingJob
from ..state import Stall
from .members import HEALTHY, Member, Standing
from .situation import Situation

_FIRST_SHELF_SECONDS = 600
_LONGEST_SHELF_SECONDS = 6 * 3600
_FREE = (Standing.IDLE, Standing.DRAINED)
_SOON_FREE = (Standing.BOOTING, Standing.DRAINED, Standing.CONDEMNED)


def shelved(stalls: Mapping[str, Stall], now: float) -> dict[str, str]:
    """Why, by job's key."""
    return {key: _explain(stall, left) for key, stall in stalls.items() if (left := _seconds_left(stall, now))}


def did_not_start(stalls: Mapping[str, Stall], now: float) -> list[str]:
    """The keys of those that were set aside although all their nodes were there."""
    return [key for key, stall in stalls.items() if stall.free_nodes is None and _seconds_left(stall, now)]


def one_more(stalls: Mapping[str, Stall]) -> frozenset[str]:
    return frozenset(key for key, stall in stalls.items() if stall.one_more)


def updated(
    stalls: Mapping[str, Stall], situations: Sequence[Situation], demand: Demand, reachable: Demand
) -> dict[str, Stall]:
    waiting, now = situations[0].cluster.waiting, situations[0].now
    if not waiting:
        return {}
    judge = _Judge(situations, demand, reachable)
    followed = [job for job in waiting if job.key in stalls or job.key in judge.wanting]
    copies = _copies(followed)
    counting = {verdict.job for verdict in demand.verdicts if verdict.counts} if followed else set()
    counting_keys = {job.key for job in followed if job.id in counting}
    result = {}
    for key, job in {job.key: job for job in followed}.items():
        old = stalls.get(key)  # an array with fewer waiting tasks has moved on, and starts afresh
        stall = old.model_copy() if old and old.copies == copies[key] else Stall(copies=copies[key])
        stall = judge.follow(job, stall, key in counting_keys)
        if stall.strikes or stall.asked_at is not None:
            result[key] = stall
    return {**result, **dict(_alike(result, waiting, now))}


class _Judge:
    def __init__(self, situations: Sequence[Situation], demand: Demand, reachable: Demand) -> None:
        self._situations = situations
        self._rules, self._now = situations[0].rules, situations[0].now
        self._ready = reachable.ready
        self._cluster = situations[0].cluster
        self._crowding: dict[tuple[str, ...], tuple[int, int]] = {}
        self._resuming: set[str] = set()
        self._keeping_too_long: dict[str, bool] = {}  # and whether the pool is full of working nodes
        self.wanting = set(reachable.ready)
        for situation in situations:
            supply = situation.supply
            if not supply.braked:
                self.wanting.update(demand.shares[supply.pool].jobs[: max(supply.for_sale or 0, 0)])
            for member in situation.having(*_FREE):
                if key := reachable.awaited_by.get(member.name):
                    self.wanting.add(key)
                    if member.standing is Standing.DRAINED:
                        self._resuming.add(key)
                    elif situation.is_unused_too_long(member):
                        self._keeping_too_long[key] = len(situation.having(*HEALTHY)) >= situation.maximum

    def follow(self, job: WaitingJob, stall: Stall, counts: bool) -> Stall:
        if _seconds_left(stall, self._now):
            return self._while_it_is_set_aside(job, stall)
        if job.key in self.wanting and stall.asked_at is None:
            stall.asked_at = self._now
        if stall.asked_at is None:
            return stall
        # With no node in sight Slurm's reason is that nodes are lacking, so our own drain can hide the real one.
        if stall.blocked and job.key in self._resuming:
            return self._strike(stall)
        if job.key in self._ready:
            return self._while_its_nodes_are_there(stall)
        if not counts:
            return self._while_it_waits_for_something_else(job, stall, stall.asked_at)
        stall.ready_since, stall.blocked = None, False
        if job.key in self._keeping_too_long and self._now - stall.asked_at >= self._rules.register_timeout:
            free_nodes, other_jobs = self._how_crowded(job.partitions)
            crowded_out = self._keeping_too_long[job.key]
            lack = {
                "free_nodes": max(free_nodes, stall.free_nodes or 0),
                "other_jobs": other_jobs if crowded_out else 0,
            }
            return self._strike(stall).model_copy(update=lack)
        return stall

    def _while_it_is_set_aside(self, job: WaitingJob, stall: Stall) -> Stall:
        """One that lacked nodes tries again at once if more are free, and sooner if other jobs have come or gone."""
        if stall.free_nodes is not None:
            free_nodes, other_jobs = self._how_crowded(job.partitions)
            if free_nodes > stall.free_nodes:
                stall.shelved_at = 0
            if other_jobs != stall.other_jobs:
                stall.other_jobs = 0
        return stall

    def _how_crowded(self, partitions: tuple[str, ...]) -> tuple[int, int]:
        """How many nodes are free or for sale, and a digest of the jobs on the others."""
        if partitions not in self._crowding:
            pools = [each for each in self._situations if each.pool.partition in partitions]
            nodes = {
                name: node for name, node in self._cluster.nodes.items() if node.partitions.intersection(partitions)
            }
            usable = (node for node in nodes.values() if node.up and not node.drained)
            free = sum(node.name not in self._cluster.occupied for node in usable)
            free += sum(each.maximum - len(each.staying) + len(each.having(*_SOON_FREE)) for each in pools)
            jobs = sorted(job.id for job in self._cluster.placed if not job.nodes.isdisjoint(nodes))
            self._crowding[partitions] = (free, zlib.crc32(" ".join(jobs).encode()))
        return self._crowding[partitions]

    def _while_its_nodes_are_there(self, stall: Stall) -> Stall:
        if not self._has_had_its_time(stall):
            return stall
        if stall.one_more or stall.blocked:
            return self._strike(stall)
        stall.one_more, stall.ready_since = True, None
        return stall

    def _while_it_waits_for_something_else(self, job: WaitingJob, stall: Stall, asked_at: float) -> Stall:
        pools = [situation for situation in self._situations if situation.pool.partition in job.partitions]
        in_vain = [m for each in pools for m in each.having(*_FREE) if _had_no_job_since(each, m, asked_at)]
        stall.blocked = bool(in_vain)
        if not in_vain:
            stall.ready_since = None
            if not any(each.having(Standing.BOOTING) or each.group.desired > len(each.members) for each in pools):
                stall.asked_at = None
        elif self._has_had_its_time(stall) or any(member.standing is Standing.DRAINED for member in in_vain):
            return self._strike(stall)
        return stall

    def _has_had_its_time(self, stall: Stall) -> bool:
        stall.ready_since = min(stall.ready_since or self._now, self._now)
        return self._now - stall.ready_since >= self._rules.start_timeout

    def _strike(self, stall: Stall) -> Stall:
        return Stall(
            copies=stall.copies,
            one_more=stall.one_more,
            shelved_at=self._now,
            strikes=stall.strikes + 1,
        )


def _copies(jobs: Sequence[WaitingJob]) -> Counter[str]:
    """By key. An array can have several records."""
    copies: Counter[str] = Counter()
    for job in jobs:
        copies[job.key] += job.copies
    return copies


def _had_no_job_since(situation: Situation, member: Member, time: float) -> bool:
    usage = situation.memory.usage.get(member.id)
    return usage is None or not usage.had_job or (usage.idle_since or time) < time


def _alike(stalls: Mapping[str, Stall], waiting: Sequence[WaitingJob], now: float) -> Iterator[tuple[str, Stall]]:
    """Jobs just like one that is set aside would take its place on the same nodes, one after another."""
    struck = {key for key, stall in stalls.items() if stall.shelved_at == now}
    if not struck:
        return
    examples = {_likeness(job): stalls[job.key] for job in waiting if job.key in struck}
    copies = _copies(waiting)
    for job in waiting:
        example, own = examples.get(_likeness(job)), stalls.get(job.key)
        if example and job.key not in struck and not (own and _seconds_left(own, now) > _seconds_left(example, now)):
            yield job.key, example.model_copy(update={"copies": copies[job.key]})


def _likeness(job: WaitingJob) -> tuple[object, ...]:
    """What a user has done to one job, such as holding it, says nothing of the others."""
    return (job.holder, job.request, job.partitions, job.time_limit, job.priority == 0, job.dependency)


def _explain(stall: Stall, seconds_left: float) -> str:
    wait = f"so it buys none for {max(seconds_left / 60, 1):.0f} more minutes"
    if stall.free_nodes is not None:
        return f"it could not get all its nodes, {wait}, or until more become free"
    return f"it did not start on nodes that fit it, {wait}; see `scontrol show job`"


def _seconds_left(stall: Stall, now: float) -> float:
    length = min(_FIRST_SHELF_SECONDS * 2.0 ** min(stall.strikes - 1, 10), _LONGEST_SHELF_SECONDS)
    if stall.other_jobs:  # while the same jobs have its nodes, another try would end the same way
        length = _LONGEST_SHELF_SECONDS
    return max(length - abs(now - stall.shelved_at), 0) if stall.strikes else 0
