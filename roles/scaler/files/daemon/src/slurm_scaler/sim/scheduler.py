"""A Slurm that runs jobs in order of arrival on whichever nodes have room."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..errors import SlurmError
from ..slurm.gres import Gres
from ..slurm.model import (
    Cluster,
    Config,
    EndedJob,
    Glance,
    Node,
    Partition,
    PlacedJob,
    Request,
    Reservation,
    Shape,
    WaitingJob,
)
from .clock import Timers
from .placement import Share, count_gpus, find_room
from .queue import Ask, Queue

_SLURMD_TIMEOUT_SECONDS = 300
_MIN_JOB_AGE_SECONDS = 300
_NOT_RESPONDING = "Not responding"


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
    held: bool = False

    @property
    def ask(self) -> Ask:
        return Ask(self.partition, self.request)


class SimulatedSlurm:
    """The scaler's Slurm, and below that what users and machines do to it. Its only GRES is `gpu`."""

    def __init__(self, timers: Timers, partitions: Mapping[str, str], config: Config) -> None:
        """`partitions` gives the feature by which nodes join each. The first is the default."""
        self.records: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}  # those that have not finished
        self.placed: dict[str, Job] = {}  # those that hold nodes
        self.queue = Queue()  # the others
        self.reservations: list[Reservation] = []
        self.killed: list[str] = []  # jobs whose node was switched off under them
        self._timers = timers
        self._features = partitions
        self._partition = next(iter(partitions))
        self._config = config
        self._ids = itertools.count(1)
        self.refuses: Callable[[Job], bool] = lambda _job: False  # for a cause that it does not tell
        self.reason_of: Callable[[Job], str] = lambda _job: "Resources"
        self.fails_jobs: Callable[[str], str | None] = lambda _node: None  # with which reason, as in "Prolog error"
        self._ended: deque[EndedJob] = deque()

    def read(self) -> Cluster:
        waiting = [self._as_waiting(job) for job in self._listed_as_waiting()]
        placed = [PlacedJob(job.id, job.state, frozenset(job.shares)) for job in self.placed.values()]
        partitions = {name: Partition(name) for name in self._features}
        reservations = tuple(map(self._with_its_nodes, self.reservations))
        self._forget_old_jobs()
        return Cluster(self._config, partitions, self.nodes(), waiting, placed, reservations, ended=tuple(self._ended))

    def glance(self, with_nodes: bool) -> Glance:
        jobs = frozenset(job.id for job in self.jobs.values() if job.state == "PENDING" and not job.held)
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
            self._change(
                node,
                reason=fields.get("reason", node.reason),
                comment=fields.get("comment", node.comment),
                extra=fields.get("extra", node.extra),
                weight=int(fields.get("weight", node.weight)),
            )
            if "state" in fields:
                self._set_state(name, fields["state"])
        self._schedule()

    def delete_nodes(self, names: Sequence[str]) -> None:
        for name in names:
            if self._node(name).cpus_used:  # as in Slurm, a suspended job does not protect its node
                raise SlurmError(f"{name} is busy")
            del self.records[name]

    def submit(self, request: Request, seconds: float, partition: str = "", held: bool = False) -> Job:
        job = Job(str(next(self._ids)), request, seconds, self._timers.now(), partition or self._partition, held=held)
        self.jobs[job.id] = job
        self.queue.add(int(job.id), job.ask)
        self._schedule()
        return job

    def suspend(self, job: Job) -> None:
        self._account(job, -1)
        job.state = "SUSPENDED"

    def cancel(self, job: Job) -> None:
        self._end(job, "CANCELLED")

    def register(self, name: str, address: str, shape: Shape, dynamic: bool = True, weight: int = 1) -> None:
        now = self._timers.now()
        if name in self.records:
            if "NOT_RESPONDING" in self.records[name].state:  # it has rebooted, so its jobs are requeued
                for job in self._jobs_on(name):
                    self._requeue(job)
            old = self.records[name]
            self._change(old, address=address, started_at=now, state=old.state - {"NOT_RESPONDING"})
        elif len(self.records) < self._config.max_node_count:
            state = frozenset(["DYNAMIC_NORM"] if dynamic else [])
            partitions = self._partitions_for(shape) if dynamic else frozenset([self._partition])
            self.records[name] = Node(
                name,
                shape,
                state,
                partitions,
                address,
                name,
                booted_at=now,
                started_at=now,
                last_busy_at=now,
                weight=weight,
            )
        self._schedule()

    def switch_off(self, name: str, by_accident: bool = False) -> None:
        already_dead = name in self.records and "NOT_RESPONDING" in self.records[name].state
        if not by_accident and not already_dead:
            self.killed += [job.id for job in self._jobs_on(name)]
        if name in self.records:
            self._change_flags(name, add={"NOT_RESPONDING"})
            self._timers.call_later(_SLURMD_TIMEOUT_SECONDS, lambda: self._give_up_on(name))

    def _give_up_on(self, name: str) -> None:
        node = self.records.get(name)
        if node and "NOT_RESPONDING" in node.state:
            self.update_nodes([name], state="down", reason=node.reason or _NOT_RESPONDING)

    def _jobs_on(self, name: str) -> list[Job]:
        return [job for job in self.placed.values() if name in job.shares]

    def _listed_as_waiting(self) -> list[Job]:
        return [job for job in self.jobs.values() if job.state == "PENDING"]

    def _as_waiting(self, job: Job) -> WaitingJob:
        if job.held:
            return WaitingJob(job.id, job.request, (job.partition,), "JobHeldUser", priority=0, eligible_at=None)
        return WaitingJob(job.id, job.request, (job.partition,), self.reason_of(job), eligible_at=job.submitted_at)

    def _with_its_nodes(self, reservation: Reservation) -> Reservation:
        if not reservation.whole_cluster and not reservation.whole_partition:
            return reservation
        taken_in = (
            name
            for name, node in self.records.items()
            if reservation.whole_cluster or reservation.whole_partition in node.partitions
        )
        return replace(reservation, nodes=frozenset(taken_in))

    def _lists_ended_since(self) -> float:
        return self._timers.now() - _MIN_JOB_AGE_SECONDS

    def _forget_old_jobs(self) -> None:
        while self._ended and self._ended[0].ended_at < self._lists_ended_since():
            self._ended.popleft()

    def _set_state(self, name: str, state: str) -> None:
        if state == "resume":
            self._change_flags(name, drop={"DRAIN", "DOWN", "FUTURE"})
            node = self.records[name]
            flags = node.state if node.started_at else node.state | {"NOT_RESPONDING"}
            self._change(node, state=flags, last_busy_at=self._timers.now())
        elif state == "future":
            self._change_flags(name, add={"FUTURE"}, drop={"NOT_RESPONDING"})
        else:
            self._change_flags(name, add={state.upper()})
        if state == "down":
            for job in self._jobs_on(name):
                if "NOT_RESPONDING" not in self.records[name].state:
                    self.killed.append(job.id)
                self._requeue(job)

    def _change(self, node: Node, **changes: object) -> None:
        """Like dataclasses.replace, but several times as fast."""
        changed = self.records[node.name] = object.__new__(Node)
        vars(changed).update(vars(node), **changes)

    def _change_flags(self, name: str, add: set[str] | None = None, drop: set[str] | None = None) -> None:
        node = self.records[name]
        self._change(node, state=(node.state - (drop or set())) | (add or set()))

    def _schedule(self) -> None:
        if not self.queue.partitions:
            return
        reserved = {name for item in self.reservations if item.active for name in self._with_its_nodes(item).nodes}
        free = [
            node
            for node in self.records.values()
            if node.cpus_used < node.shape.cpus and node.up and not node.drained and node.name not in reserved
        ]
        if not free:
            return
        found: dict[Ask, dict[str, Share] | None] = {}

        def room_for(ask: Ask) -> dict[str, Share] | None:
            if ask not in found:
                nodes = [self.records[node.name] for node in free if ask.partition in node.partitions]
                found[ask] = find_room(ask.request, nodes)
            return found[ask]

        for number in self.queue.candidates(sum(node.shape.cpus - node.cpus_used for node in free), room_for):
            job = self.jobs[str(number)]
            if not job.held and not self.refuses(job) and (shares := room_for(job.ask)):
                self._start(job, shares)
                found.clear()

    def _start(self, job: Job, shares: dict[str, Share]) -> None:
        job.state, job.shares, job.started_at = "RUNNING", shares, self._timers.now()
        job.starts += 1
        self.queue.remove(int(job.id), job.ask)
        self.placed[job.id] = job
        self._account(job, +1)
        start = job.starts

        def finish() -> None:
            if job.state == "RUNNING" and job.starts == start:
                self._end(job, "COMPLETED")

        def fail() -> None:
            if job.state == "RUNNING" and job.starts == start:
                self._requeue(job)
                for name, reason in faults.items():
                    self._take_out(name, reason)
                self._schedule()

        if faults := {name: reason for name in shares if (reason := self.fails_jobs(name))}:
            self._timers.call_later(1, fail)
        else:
            self._timers.call_later(job.seconds, finish)

    def _take_out(self, name: str, reason: str) -> None:
        if reason == _NOT_RESPONDING:
            self.switch_off(name, by_accident=True)
        elif (node := self.records.get(name)) and not node.drained:  # Slurm keeps the reason of an earlier drain
            self._change(node, state=node.state | {"DRAIN"}, reason=reason)

    def _end(self, job: Job, state: str) -> None:
        if job.shares:
            self._forget_old_jobs()
            self._ended.append(EndedJob(job.id, frozenset(job.shares), self._timers.now()))
        else:
            self.queue.remove(int(job.id), job.ask)
        self._vacate(job, state)
        del self.jobs[job.id]
        self._schedule()

    def _requeue(self, job: Job) -> None:
        self._vacate(job, "PENDING")
        self.queue.add(int(job.id), job.ask)

    def _vacate(self, job: Job, state: str) -> None:
        if job.state == "RUNNING":
            self._account(job, -1)
        job.state, job.shares = state, {}
        self.placed.pop(job.id, None)

    def _account(self, job: Job, sign: int) -> None:
        for name, (cpus, memory, gpus) in job.shares.items():
            if not (node := self.records.get(name)):
                continue
            self._change(
                node,
                cpus_used=node.cpus_used + sign * cpus,
                memory_used=node.memory_used + sign * memory,
                gres_used=(Gres("gpu", count=count_gpus(node.gres_used) + sign * gpus),) if gpus else node.gres_used,
                last_busy_at=self._timers.now(),
            )

    def _partitions_for(self, shape: Shape) -> frozenset[str]:
        return frozenset(name for name, feature in self._features.items() if feature in shape.features)

    def _node(self, name: str) -> Node:
        if name not in self.records:
            raise SlurmError(f"Invalid node name specified: {name}")
        return self.records[name]
