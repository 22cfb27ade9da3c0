"""The simulated Slurm as the daemon of a replay reads it: seldom, and without the tail of a long queue."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache

from ..planning import job_backoff
from ..planning.saved_state import TrackedJob
from ..sim.clock import Timers
from ..sim.queue import JobSpec
from ..sim.scheduler import Job, SimulatedSlurm
from ..slurm.model import Config, Request

# A round's time grows with the queue, and jobs behind those that fill the cluster this often change nothing.
_QUEUE_LISTED_IN_CLUSTER_SIZES = 3


class ReplayedSlurm(SimulatedSlurm):
    def __init__(
        self,
        timers: Timers,
        partitions: Mapping[str, str],
        config: Config,
        cluster_cpus: int,
        pools_for: Callable[[JobSpec], Hashable],
    ) -> None:
        """Jobs that need other pools have a backlog of their own, so that none is hidden while its pool could grow."""
        super().__init__(timers, partitions, config)
        self.last_round_at = math.inf
        self.tracked_jobs: Callable[[], dict[str, TrackedJob]] = dict
        self._pools_for = cache(pools_for)
        self._backlogs: dict[Hashable, _Backlog] = defaultdict(
            lambda: _Backlog(_QUEUE_LISTED_IN_CLUSTER_SIZES * cluster_cpus)
        )

    def submit(self, request: Request, seconds: float, partition: str = "", held: bool = False) -> Job:
        job = super().submit(request, seconds, partition, held)
        if job.state == "PENDING":
            self._backlogs[self._pools_for(job.spec)].tail.append(job)
        return job

    def _lists_ended_since(self) -> float:
        """The rounds that were skipped would have seen these jobs."""
        return min(super()._lists_ended_since(), self.last_round_at)

    def _listed_as_waiting(self) -> list[Job]:
        tracked_jobs, now = self.tracked_jobs(), self._timers.now()
        return [job for backlog in self._backlogs.values() for job in backlog.head(tracked_jobs, now)]


class _Backlog:
    """A job that has been listed stays so until it starts, since the planner forgets one that it does not see."""

    def __init__(self, cpus_listed: float) -> None:
        self.tail: deque[Job] = deque()
        self._cpus_listed = cpus_listed
        self._head: list[Job] = []
        self._cpus_of: Counter[JobSpec] = Counter()  # in the head
        self._cpus_that_count = 0  # of its jobs that are not in backoff
        self._passed_over: dict[JobSpec, deque[Job]] = {}  # since enough jobs just like them are listed
        self._backoffs: dict[JobSpec, TrackedJob] = {}
        self._read_at = -math.inf

    def head(self, tracked_jobs: dict[str, TrackedJob], now: float) -> list[Job]:
        """Adds to `tracked_jobs` what the planner would have noted of the jobs that come into view."""
        for job in self._head:
            if job.id in tracked_jobs and tracked_jobs[job.id].backoffs:
                self._backoffs[job.spec] = tracked_jobs[job.id]
        before, self._head = self._head, []
        self._cpus_of, self._cpus_that_count = Counter(), 0
        for job in filter(_waits, before):
            self._list(job, tracked_jobs, now)
        for job in filter(_waits, self._next_in_line()):
            # The planner puts a job in backoff together with all that are just like it.
            if job.submitted_at < self._read_at and (backoff := self._backoffs.get(job.spec)):
                tracked_jobs[job.id] = backoff.model_copy(update={"asked_at": None, "ready_since": None})
            self._list(job, tracked_jobs, now)
        self._read_at = now
        return self._head

    def _list(self, job: Job, tracked_jobs: Mapping[str, TrackedJob], now: float) -> None:
        cpus = job.request.tasks * job.request.cpus_per_task
        self._head.append(job)
        self._cpus_of[job.spec] += cpus
        if job.id not in tracked_jobs or not job_backoff.reasons({job.id: tracked_jobs[job.id]}, now):
            self._cpus_that_count += cpus

    def _next_in_line(self) -> Iterator[Job]:
        """Ends once enough have been listed."""
        for spec, line in list(self._passed_over.items()):
            while line and self._cpus_of[spec] < self._cpus_listed:
                yield line.popleft()
            if not line:
                del self._passed_over[spec]
        while self.tail and self._cpus_that_count < self._cpus_listed:
            job = self.tail.popleft()
            if self._cpus_of[job.spec] < self._cpus_listed:
                yield job
            else:
                self._passed_over.setdefault(job.spec, deque()).append(job)


def _waits(job: Job) -> bool:
    return job.state == "PENDING"
