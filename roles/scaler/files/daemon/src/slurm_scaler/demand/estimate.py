"""Packs the queue, in Slurm's order, onto free nodes, then booting ones, then new ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .. import hostlist
from ..slurm.model import Cluster, Node, Partition, Request, Shape, WaitingJob
from . import eligibility
from .packing import Packer, Placement
from .quotas import Budget
from .rooms import Room

# No group holds more than 300 nodes. Past that an array only adds to the metric, so its rate is carried on.
_RATE_MEASURED_BETWEEN_NODES = (100, 400)


@dataclass(frozen=True)
class Supply:
    """The elastic side, as far as demand needs to know it."""

    partition: str
    shape: Shape
    elastic: frozenset[str] = frozenset()  # registered nodes that count toward the maximum
    resumable: frozenset[str] = frozenset()  # drained by us, and ours to take back
    booting: int = 0
    maximum: int | None = None
    shelved: Mapping[str, str] = field(default_factory=dict)  # why, by job's key


@dataclass(frozen=True)
class Verdict:
    job: str
    counts: bool
    new_nodes: int
    reason: str


@dataclass(frozen=True)
class Demand:
    nodes_needed: int
    booting_needed: int
    nodes_awaited: frozenset[str]  # registered nodes that some waiting job is going to use
    nodes_only_named: frozenset[str]  # those of them whose job cannot start yet
    ready: frozenset[str]  # keys of the jobs that could start now, on elastic nodes
    verdicts: tuple[Verdict, ...]


def estimate(cluster: Cluster, supply: Supply, job_wait_time: float, now: float) -> Demand:
    queue = _Queue(cluster, supply, job_wait_time, now)
    in_line = sorted(cluster.waiting, key=lambda job: (-job.priority, int(job.key)))
    verdicts = tuple(queue.judge(job) for job in in_line)
    hopeful = (job for job in in_line if job.reason != "DependencyNeverSatisfied" and job.key not in supply.shelved)
    named = frozenset().union(*(job.request.required_nodes for job in hopeful))
    used = frozenset(room.name for room in queue.used if room.name)
    return Demand(
        nodes_needed=sum(verdict.new_nodes for verdict in verdicts),
        booting_needed=sum(room.name is None and not room.new for room in queue.used),
        nodes_awaited=named | used,
        nodes_only_named=named - used,
        ready=frozenset(queue.ready),
        verdicts=verdicts,
    )


@dataclass
class _Tally:
    """How far one job's copies have been placed."""

    copies: int
    placed: int = 0
    opened: int = 0
    stopped_by: str | None = None


class _Queue:
    def __init__(self, cluster: Cluster, supply: Supply, job_wait_time: float, now: float) -> None:
        self._cluster = cluster
        self._supply = supply
        self._job_wait_time = job_wait_time
        self._now = now
        self._new_node = Room.empty(None, supply.shape, frozenset([supply.partition]), new=True)
        self._usable = sorted(self._usable_nodes(), key=self._preference) if cluster.waiting else []
        booting = (replace(self._new_node, new=False) for _index in range(supply.booting))
        self._packer = Packer(cluster.config, [*map(_free_room, self._usable), *booting], self._new_node)
        self._budget = Budget(cluster.limits, cluster.free_licences)
        self._started = Counter(job.array_id for job in cluster.placed if job.array_id)
        self._throttles = {job.array_id: job.throttle for job in cluster.waiting if job.throttle}
        self._someone_blocks: set[str] = set()
        self._components: dict[str, set[Room]] = {}
        self._least_new_nodes: dict[Request, int] = {}
        self.used: set[Room] = set()
        self.ready: set[str] = set()

    def judge(self, job: WaitingJob) -> Verdict:
        partitions = self._open_partitions(job)
        tally = _Tally(self._startable_copies(job))
        obstacle = eligibility.obstacle(job, self._now) or self._supply.shelved.get(job.key)
        if not obstacle and not tally.copies:
            obstacle = f"its array already runs the {self._throttles[job.array_id]} tasks that it may"
        if obstacle:
            return Verdict(job.id, False, 0, obstacle)

        cannot_buy = self._cannot_buy(job)
        if cannot_buy or len(partitions) > 1:
            for partition in partitions:
                self._place_copies(job, partition, tally, may_open=False)
        if not cannot_buy:
            self._place_copies(job, self._cluster.partitions[self._supply.partition], tally, may_open=True)

        rest = f" for {tally.placed} array tasks" if job.copies > 1 else ""
        rest += f"; beyond them {tally.stopped_by}" if tally.stopped_by and tally.placed else ""
        if tally.opened:
            return Verdict(
                job.id, True, tally.opened, f"it needs {tally.opened} more node{'s' * (tally.opened > 1)}{rest}"
            )
        if tally.placed == tally.copies or (tally.placed and tally.stopped_by):
            return Verdict(job.id, True, 0, f"it fits on nodes that are free or already counted{rest}")
        self._let_block(job, partitions)
        return Verdict(job.id, False, 0, tally.stopped_by or cannot_buy or self._misfit(job))

    def _place_copies(self, job: WaitingJob, partition: Partition, tally: _Tally, may_open: bool) -> None:
        request, limited = self._as_run_in(job, partition), self._budget.applies_to(job, partition)
        # Slurm gives each component of a heterogeneous job nodes of its own.
        siblings = self._components.setdefault(job.heterogeneous_id, set()) if job.heterogeneous_id else set()
        first_mark, placed_before = None, tally.placed
        while tally.placed < tally.copies and (placement := self._packer.find(request, partition, may_open, siblings)):
            cpus = self._packer.cpus_of(placement) if limited else 0
            if limited and (limit := self._budget.spend(job, partition, placement.tasks, cpus)):
                tally.stopped_by = limit
                break
            if placement.opened and tally.opened >= _RATE_MEASURED_BETWEEN_NODES[bool(first_mark)]:
                if first_mark and self._budget.runs_out_for(job, partition):
                    tally.stopped_by = "it is not followed, since no group holds that many"
                    break
                if first_mark:
                    nodes, copies = tally.opened - first_mark.opened, tally.placed - first_mark.placed
                    tally.opened += math.ceil((tally.copies - tally.placed) * nodes / copies)
                    tally.placed = tally.copies
                    break
                first_mark = replace(tally)
            self._take(job, placement, tally)
            if job.heterogeneous_id:
                siblings.update(placement.tasks)
        if job.array_id:
            self._started[job.array_id] += tally.placed - placed_before

    def _take(self, job: WaitingJob, placement: Placement, tally: _Tally) -> None:
        self._packer.take(placement)
        self.used.update(placement.tasks)
        if not tally.placed and (job.eligible_at or 0) <= self._now:
            names = [room.name for room in placement.tasks]
            if all(names) and not self._supply.elastic.isdisjoint(names):
                self.ready.add(job.key)
        tally.placed += 1
        tally.opened += len(placement.opened)

    def _let_block(self, job: WaitingJob, partitions: list[Partition]) -> None:
        """Slurm saves idle stable nodes for the job at the head of their line, so later jobs cannot count on them."""
        names = {partition.name for partition in partitions} - self._someone_blocks
        if job.reason == "Resources" and job.request.min_nodes > 1 and names:
            self._someone_blocks |= names
            idle = [node.name for node in self._stable() if not node.cpus_used and node.partitions & names]
            self._packer.close(idle[: job.request.min_nodes])

    def _open_partitions(self, job: WaitingJob) -> list[Partition]:
        known = (self._cluster.partitions[name] for name in job.partitions if name in self._cluster.partitions)
        return [partition for partition in known if not eligibility.partition_obstacle(job, partition)]

    def _startable_copies(self, job: WaitingJob) -> int:
        throttle = self._throttles.get(job.array_id)
        return max(min(job.copies, throttle - self._started[job.key]), 0) if throttle else job.copies

    def _cannot_buy(self, job: WaitingJob) -> str | None:
        partition, maximum = self._cluster.partitions.get(self._supply.partition), self._supply.maximum
        if partition is None or partition.name not in job.partitions:
            return f"it waits in {','.join(job.partitions)}, and only {self._supply.partition} grows"
        if obstacle := eligibility.partition_obstacle(job, partition):
            return obstacle
        if self._job_wait_time and self._now - (job.eligible_at or 0) < self._job_wait_time:
            return f"it has waited less than job-wait-time ({self._job_wait_time:g} s)"
        for reservation in self._cluster.reservations:
            if reservation.covers(partition.name) and reservation.stands_in_the_way(job, self._now):
                return f"it would run into reservation {reservation.name}, which takes new nodes too"
        if (
            maximum is not None
            and (least := self._new_nodes_at_best(self._as_run_in(job, partition), partition)) > maximum
        ):
            return f"it needs {least} elastic node{'s' * (least > 1)}, and the group can give {maximum}"
        return None

    def _new_nodes_at_best(self, request: Request, partition: Partition) -> int:
        """With every stable node idle. Zero for a job that fits nowhere, which is told so elsewhere."""
        if request not in self._least_new_nodes:
            count = self._packer.new_nodes_alone(request, partition)
            if count is None or count > (self._supply.maximum or 0):
                found = self._idle_cluster.find(replace(request, required_nodes=frozenset()), partition, may_open=True)
                count = len(found.opened) if found else 0
            self._least_new_nodes[request] = count
        return self._least_new_nodes[request]

    @cached_property
    def _idle_cluster(self) -> Packer:
        rooms = (Room.empty(node.name, node.shape, node.partitions) for node in self._stable())
        return Packer(self._cluster.config, rooms, self._new_node)

    def _misfit(self, job: WaitingJob) -> str:
        if job.request.required_nodes:
            return f"it is tied to {hostlist.fold(job.request.required_nodes)}"
        shape = self._supply.shape
        features = f", features {','.join(sorted(shape.features)) or 'none'}" if job.request.constraint else ""
        return f"it does not fit elastic nodes ({shape}{features})"

    def _as_run_in(self, job: WaitingJob, partition: Partition) -> Request:
        request = job.request
        if partition.exclusive:
            request = replace(request, exclusive=True)
        # A job in one partition shows that partition's default memory. One in several shows none.
        default = partition.default_memory or self._cluster.config.default_memory
        if default and len(job.partitions) > 1 and not (request.memory_per_node or request.memory_per_cpu):
            request = replace(request, memory_per_node=default.per_node, memory_per_cpu=default.per_cpu)
        for reservation in self._cluster.reservations:
            if not reservation.active and reservation.stands_in_the_way(job, self._now):
                excluded = request.excluded_nodes | reservation.nodes if request.excluded_nodes else reservation.nodes
                request = replace(request, excluded_nodes=excluded)
        return request

    def _usable_nodes(self) -> Iterator[Node]:
        for node in self._cluster.nodes.values():
            takes_jobs = not node.drained or node.name in self._supply.resumable
            if node.up and takes_jobs and node.name not in self._cluster.reserved_now:
                yield node

    def _stable(self) -> Iterator[Node]:
        return (node for node in self._usable if node.name not in self._supply.elastic)

    def _preference(self, node: Node) -> tuple[bool, bool, bool, float]:
        """What is paid for anyway comes first, so that the nodes nearest to release stay unused."""
        return (node.name in self._supply.elastic, not node.cpus_used, node.drained, -(node.last_busy_at or 0))


def _free_room(node: Node) -> Room:
    cpus, memory = node.shape.cpus - node.cpus_used, node.shape.memory - node.memory_used
    return Room(node.name, node.shape, node.partitions, cpus, memory, owner=node.owner)
