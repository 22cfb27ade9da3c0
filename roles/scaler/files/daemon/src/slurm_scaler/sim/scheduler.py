"""A Slurm that runs jobs in order of arrival on whichever nodes have room.

It shares no placement code with the demand estimate, so that each can show up the other's mistakes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..errors import SlurmError
from ..slurm.gres import Gres
from ..slurm.model import Cluster, Config, Glance, Node, Partition, PlacedJob, Request, Reservation, Shape, WaitingJob
from .clock import Timers

_SLURMD_TIMEOUT_SECONDS = 300


class Share(NamedTuple):
    cpus: int
    memory: int
    gpus: int


@dataclass
class Job:
    id: str
    request: Request
    seconds: float
    submitted_at: float
    partition: str
    state: str = "PENDING"
    shares: dict[str, Share] = field(default_factory=dict)  # by node
    starts: int = 0
    started_at: float | None = None


class SimulatedSlurm:
    """The scaler's Slurm, and below that what users and machines do to it. Its only GRES is `gpu`."""

    def __init__(self, timers: Timers, partitions: Mapping[str, str], config: Config) -> None:
        """`partitions` gives the feature by which nodes join each. The first is the default."""
        self.records: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}  # those that have not finished
        self.reservations: list[Reservation] = []
        self.killed: list[str] = []  # jobs whose node was switched off under them
        self._timers = timers
        self._features = partitions
        self._partition = next(iter(partitions))
        self._config = config
        self._ids = itertools.count(1)
        self.refuses: Callable[[Job], bool] = lambda _job: False  # for a cause that it does not tell

    def read(self) -> Cluster:
        waiting = [
            WaitingJob(job.id, job.request, (job.partition,), "Resources", eligible_at=job.submitted_at)
            for job in self.jobs.values()
            if job.state == "PENDING"
        ]
        placed = [PlacedJob(job.id, job.state, frozenset(job.shares)) for job in self.jobs.values() if job.shares]
        partitions = {name: Partition(name) for name in self._features}
        return Cluster(self._config, partitions, self.nodes(), waiting, placed, tuple(self.reservations))

    def glance(self, with_nodes: bool) -> Glance:
        jobs = frozenset(job.id for job in self.jobs.values() if job.state == "PENDING")
        return Glance(jobs, ",".join(self.records) if with_nodes else "")

    def config(self) -> Config:
        return self._config

    def nodes(self) -> Mapping[str, Node]:
        return dict(self.records)

    def partition_features(self, config: Config, partition: str) -> tuple[str, ...] | None:
        return (self._features[partition],) if partition in self._features else None

    def create_future_nodes(self, names: Sequence[str], shape: Shape) -> None:
        if len(self.records) + len(names) > self._config.max_node_count or self.records.keys() & set(names):
            raise SlurmError("the node table is full, or a name is taken")
        for name in names:
            self.records[name] = Node(name, shape, frozenset(["FUTURE", "DYNAMIC_NORM"]), self._partitions_for(shape))

    def update_nodes(self, names: Sequence[str], **fields: str) -> None:
        for name in names:
            node = self._node(name)
            self.records[name] = replace(
                node,
                reason=fields.get("reason", node.reason),
                comment=fields.get("comment", node.comment),
                extra=fields.get("extra", node.extra),
            )
            if "state" in fields:
                self._set_state(name, fields["state"])
        self._schedule()

    def delete_nodes(self, names: Sequence[str]) -> None:
        for name in names:
            if self._node(name).cpus_used:  # as in Slurm, a suspended job does not protect its node
                raise SlurmError(f"{name} is busy")
            del self.records[name]

    def submit(self, request: Request, seconds: float, partition: str = "") -> Job:
        job = Job(str(next(self._ids)), request, seconds, self._timers.now(), partition or self._partition)
        self.jobs[job.id] = job
        self._schedule()
        return job

    def suspend(self, job: Job) -> None:
        self._account(job, -1)
        job.state = "SUSPENDED"

    def cancel(self, job: Job) -> None:
        self._vacate(job, "CANCELLED")
        del self.jobs[job.id]

    def register(self, name: str, address: str, shape: Shape, dynamic: bool = True) -> None:
        now = self._timers.now()
        if name in self.records:
            if "NOT_RESPONDING" in self.records[name].state:  # it has rebooted, so its jobs are requeued
                for job in [job for job in self.jobs.values() if name in job.shares]:
                    self._vacate(job, "PENDING")
            old = self.records[name]
            self.records[name] = replace(old, address=address, started_at=now, state=old.state - {"NOT_RESPONDING"})
        elif len(self.records) < self._config.max_node_count:
            state = frozenset(["DYNAMIC_NORM"] if dynamic else [])
            partitions = self._partitions_for(shape) if dynamic else frozenset([self._partition])
            self.records[name] = Node(
                name, shape, state, partitions, address, name, booted_at=now, started_at=now, last_busy_at=now
            )
        self._schedule()

    def switch_off(self, name: str, by_accident: bool = False) -> None:
        if not by_accident and name in self.records and self.records[name].up:
            self.killed += [job.id for job in self.jobs.values() if name in job.shares]
        if name in self.records:
            self._change_flags(name, add={"NOT_RESPONDING"})
            self._timers.call_later(_SLURMD_TIMEOUT_SECONDS, lambda: self._give_up_on(name))

    def _give_up_on(self, name: str) -> None:
        node = self.records.get(name)
        if node and "NOT_RESPONDING" in node.state:
            self.update_nodes([name], state="down", reason=node.reason or "Not responding")

    def _set_state(self, name: str, state: str) -> None:
        if state == "resume":
            self._change_flags(name, drop={"DRAIN", "DOWN", "FUTURE"})
            node = self.records[name]
            flags = node.state if node.started_at else node.state | {"NOT_RESPONDING"}
            self.records[name] = replace(node, state=flags, last_busy_at=self._timers.now())
        elif state == "future":
            self._change_flags(name, add={"FUTURE"}, drop={"NOT_RESPONDING"})
        else:
            self._change_flags(name, add={state.upper()})
        if state == "down":
            for job in self.jobs.values():
                if name in job.shares:
                    self.killed += [job.id] * ("NOT_RESPONDING" not in self.records[name].state)
                    self._vacate(job, "PENDING")

    def _change_flags(self, name: str, add: set[str] | None = None, drop: set[str] | None = None) -> None:
        node = self.records[name]
        self.records[name] = replace(node, state=(node.state - (drop or set())) | (add or set()))

    def _schedule(self) -> None:
        waiting = [job for job in self.jobs.values() if job.state == "PENDING" and not self.refuses(job)]
        if not waiting:
            return
        reserved = {name for item in self.reservations if item.active for name in item.nodes}
        usable = [name for name, node in self.records.items() if node.up and not node.drained and name not in reserved]
        hopeless = set()  # room only shrinks during a pass
        for job in waiting:
            if (job.request, job.partition) in hopeless:
                continue
            nodes = [node for node in map(self.records.__getitem__, usable) if job.partition in node.partitions]
            if shares := _find_room(job.request, nodes):
                self._start(job, shares)
            else:
                hopeless.add((job.request, job.partition))

    def _start(self, job: Job, shares: dict[str, Share]) -> None:
        job.state, job.shares, job.started_at = "RUNNING", shares, self._timers.now()
        job.starts += 1
        self._account(job, +1)
        start = job.starts

        def finish() -> None:
            if job.state == "RUNNING" and job.starts == start:
                self._vacate(job, "COMPLETED")
                del self.jobs[job.id]
                self._schedule()

        self._timers.call_later(job.seconds, finish)

    def _vacate(self, job: Job, state: str) -> None:
        if job.state == "RUNNING":
            self._account(job, -1)
        job.state, job.shares = state, {}

    def _account(self, job: Job, sign: int) -> None:
        for name, (cpus, memory, gpus) in job.shares.items():
            node = self.records[name]
            self.records[name] = replace(
                node,
                cpus_used=node.cpus_used + sign * cpus,
                memory_used=node.memory_used + sign * memory,
                gres_used=(Gres("gpu", count=_gpus(node.gres_used) + sign * gpus),) if gpus else node.gres_used,
                last_busy_at=self._timers.now(),
            )

    def _partitions_for(self, shape: Shape) -> frozenset[str]:
        return frozenset(name for name, feature in self._features.items() if feature in shape.features)

    def _node(self, name: str) -> Node:
        if name not in self.records:
            raise SlurmError(f"Invalid node name specified: {name}")
        return self.records[name]


def could_run(request: Request, nodes: Sequence[Node]) -> bool:
    offers = sorted(filter(None, (_tasks_on(node, request) for node in nodes)), reverse=True)[: request.max_nodes]
    return len(offers) >= request.min_nodes and sum(offers) >= request.tasks


def _find_room(request: Request, nodes: Sequence[Node]) -> dict[str, Share] | None:
    """Takes the nodes with the most room, as few as will do."""
    offers = sorted(((_tasks_on(node, request), node) for node in nodes), key=lambda offer: -offer[0])
    offers = [offer for offer in offers if offer[0]][: request.max_nodes]
    shares: dict[str, Share] = {}
    unplaced = request.tasks
    for capacity, node in offers:
        tasks = min(capacity, unplaced - max(request.min_nodes - len(shares) - 1, 0))
        cpus = node.shape.cpus if request.exclusive else tasks * request.cpus_per_task
        memory = request.memory_per_cpu * cpus or request.memory_per_node or node.shape.memory
        shares[node.name] = Share(cpus, memory, _gpus(request.gres_per_node) + tasks * _gpus(request.gres_per_task))
        unplaced -= tasks
        if not unplaced:
            return shares
    return None


def _tasks_on(node: Node, request: Request) -> int:
    cpus, memory = node.shape.cpus - node.cpus_used, node.shape.memory - node.memory_used
    if request.memory_per_cpu:
        cpus = min(cpus, memory // request.memory_per_cpu)
    elif memory < (request.memory_per_node or node.shape.memory):
        return 0
    if request.exclusive and cpus < node.shape.cpus:
        return 0
    if request.constraint and request.constraint not in node.shape.features:
        return 0
    tasks = min(cpus // request.cpus_per_task, request.tasks_per_node or request.tasks)
    if not request.gres_per_node and not request.gres_per_task:
        return tasks
    gpus = _gpus(node.shape.gres) - _gpus(node.gres_used) - _gpus(request.gres_per_node)
    return 0 if gpus < 0 else min(tasks, gpus // _gpus(request.gres_per_task)) if request.gres_per_task else tasks


def _gpus(resources: Sequence[Gres]) -> int:
    return sum(gres.count for gres in resources)
