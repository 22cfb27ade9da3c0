"""Packs the queue, in Slurm's order, onto free nodes, then booting ones, then new ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .. import hostlist
from ..slurm.model import Cluster, Node, Partition, Request, Shape, WaitingJob
from . import eligibility
from .packing import Packer, Placement, Room


@dataclass(frozen=True)
class Supply:
    """The elastic side, as far as demand needs to know it."""

    partition: str
    shape: Shape
    elastic: frozenset[str] = frozenset()  # registered nodes that count toward the maximum
    resumable: frozenset[str] = frozenset()  # drained by us, and ours to take back
    booting: int = 0
    maximum: int | None = None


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
    verdicts: tuple[Verdict, ...]


def estimate(cluster: Cluster, supply: Supply, job_wait_time: float, now: float) -> Demand:
    queue = _Queue(cluster, supply, job_wait_time, now)
    in_line = sorted(cluster.waiting, key=lambda job: (-job.priority, int(job.id.partition("_")[0])))
    verdicts = tuple(queue.judge(job) for job in in_line)
    hopeful = (job for job in cluster.waiting if job.reason != "DependencyNeverSatisfied")
    named = frozenset().union(*(job.request.required_nodes for job in hopeful))
    used = frozenset(room.name for room in queue.used if room.name)
    return Demand(
        nodes_needed=sum(verdict.new_nodes for verdict in verdicts),
        booting_needed=sum(room.name is None and not room.new for room in queue.used),
        nodes_awaited=named | used,
        nodes_only_named=named - used,
        verdicts=verdicts,
    )


class _Queue:
    def __init__(self, cluster: Cluster, supply: Supply, job_wait_time: float, now: float) -> None:
        self._cluster = cluster
        self._supply = supply
        self._job_wait_time = job_wait_time
        self._now = now
        self._new_node = Room.empty(None, supply.shape, frozenset([supply.partition]), new=True)
        self._usable = sorted(self._usable_nodes(), key=self._preference)
        booting = (replace(self._new_node, new=False) for _index in range(supply.booting))
        self._packer = Packer(cluster.config, [*map(_free_room, self._usable), *booting], self._new_node)
        self._started = Counter(job.array_id for job in cluster.placed if job.array_id)
        self._throttles = {job.array_id: job.throttle for job in cluster.waiting if job.throttle}
        self._someone_blocks: set[str] = set()
        self._components: dict[str, set[Room]] = {}
        self.used: set[Room] = set()

    def judge(self, job: WaitingJob) -> Verdict:
        partitions = self._open_partitions(job)
        copies = self._startable_copies(job)
        obstacle = eligibility.obstacle(job, self._now)
        if not obstacle and not partitions:
            obstacle = self._cannot_buy(job)
        if not obstacle and not copies:
            obstacle = f"its array already runs the {self._throttles[job.array_id]} tasks that it may"
        if obstacle:
            return Verdict(job.id, False, 0, obstacle)

        cannot_buy = self._cannot_buy(job)
        attempts = [(_as_run_in(job, partition, self._cluster), partition, False) for partition in partitions]
        if not cannot_buy:
            elastic = self._cluster.partitions[self._supply.partition]
            attempts.append((_as_run_in(job, elastic, self._cluster), elastic, True))
        placed = opened = 0
        for attempt in attempts:
            while placed < copies and (placement := self._place(job, *attempt)):
                placed += 1
                opened += placement.opened

        tasks = f" for {placed} array tasks" if job.copies > 1 else ""
        if opened:
            return Verdict(job.id, True, opened, f"it needs {opened} more node{'s' * (opened > 1)}{tasks}")
        if placed == copies:
            return Verdict(job.id, True, 0, f"it fits on nodes that are free or already counted{tasks}")
        self._let_block(job, partitions)
        return Verdict(job.id, False, 0, cannot_buy or self._misfit(job))

    def _place(self, job: WaitingJob, request: Request, partition: Partition, may_open: bool) -> Placement | None:
        # Slurm gives each component of a heterogeneous job nodes of its own.
        siblings = self._components.setdefault(job.heterogeneous_id, set()) if job.heterogeneous_id else set()
        placement = self._packer.place(request, partition, may_open, avoid=siblings)
        if placement:
            siblings.update(placement.rooms)
            self.used.update(placement.rooms)
            if job.array_id:
                self._started[job.array_id] += 1
        return placement

    def _let_block(self, job: WaitingJob, partitions: list[Partition]) -> None:
        """Slurm saves idle stable nodes for the job at the head of their line, so later jobs cannot count on them."""
        names = {partition.name for partition in partitions} - self._someone_blocks
        if job.reason == "Resources" and job.request.min_nodes > 1 and names:
            self._someone_blocks |= names
            stable = (node for node in self._usable if node.name not in self._supply.elastic)
            idle = [node.name for node in stable if not node.cpus_used and node.partitions & names]
            self._packer.close(idle[: job.request.min_nodes])

    def _open_partitions(self, job: WaitingJob) -> list[Partition]:
        known = (self._cluster.partitions[name] for name in job.partitions if name in self._cluster.partitions)
        return [partition for partition in known if not eligibility.partition_obstacle(job, partition)]

    def _startable_copies(self, job: WaitingJob) -> int:
        throttle = self._throttles.get(job.array_id)
        return max(min(job.copies, throttle - self._started[job.array_id or ""]), 0) if throttle else job.copies

    def _cannot_buy(self, job: WaitingJob) -> str | None:
        partition = self._cluster.partitions.get(self._supply.partition)
        if partition is None or partition.name not in job.partitions:
            return f"it waits in {','.join(job.partitions)}, and only {self._supply.partition} grows"
        if obstacle := eligibility.partition_obstacle(job, partition):
            return obstacle
        if self._job_wait_time and self._now - (job.eligible_at or 0) < self._job_wait_time:
            return f"it has waited less than job-wait-time ({self._job_wait_time:g} s)"
        request = _as_run_in(job, partition, self._cluster)
        alone = self._packer.new_nodes_alone(request, partition)
        if self._supply.maximum is not None and (alone is None or alone > self._supply.maximum):
            at_best = self._on_an_idle_cluster(request, partition)
            if at_best and at_best.opened > self._supply.maximum:
                return f"it needs {at_best.opened} elastic nodes, and the group can give {self._supply.maximum}"
        return None

    def _on_an_idle_cluster(self, request: Request, partition: Partition) -> Placement | None:
        if request.tasks == 1 and self._supply.maximum:
            return None  # one node is always within the maximum; spare the search
        stable = (node for node in self._usable if node.name not in self._supply.elastic)
        rooms = (Room.empty(node.name, node.shape, node.partitions) for node in stable)
        anywhere = replace(request, required_nodes=frozenset())
        return Packer(self._cluster.config, rooms, self._new_node).place(anywhere, partition, may_open=True)

    def _misfit(self, job: WaitingJob) -> str:
        if job.request.required_nodes:
            return f"it is tied to {hostlist.fold(job.request.required_nodes)}"
        shape = self._supply.shape
        features = f", features {','.join(sorted(shape.features)) or 'none'}" if job.request.constraint else ""
        return f"it does not fit elastic nodes ({shape}{features})"

    def _usable_nodes(self) -> Iterator[Node]:
        for node in self._cluster.nodes.values():
            takes_jobs = not node.drained or node.name in self._supply.resumable
            if node.up and takes_jobs and node.name not in self._cluster.reserved_now:
                yield node

    def _preference(self, node: Node) -> tuple[bool, bool, bool, float]:
        """What is paid for anyway comes first, so that the nodes nearest to release stay unused."""
        return (node.name in self._supply.elastic, not node.cpus_used, node.drained, -(node.last_busy_at or 0))


def _free_room(node: Node) -> Room:
    cpus, memory = node.shape.cpus - node.cpus_used, node.shape.memory - node.memory_used
    return Room(node.name, node.shape, node.partitions, cpus, memory, owner=node.owner)


def _as_run_in(job: WaitingJob, partition: Partition, cluster: Cluster) -> Request:
    request = job.request
    if partition.exclusive:
        request = replace(request, exclusive=True)
    # A job in one partition shows that partition's default memory. One in several shows none.
    default = partition.default_memory or cluster.config.default_memory
    if default and len(job.partitions) > 1 and not (request.memory_per_node or request.memory_per_cpu):
        request = replace(request, memory_per_node=default.per_node, memory_per_cpu=default.per_cpu)
    return request
