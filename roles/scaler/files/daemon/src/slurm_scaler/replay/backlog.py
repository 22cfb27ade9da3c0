"""The simulated Slurm as the daemon of a replay reads it: seldom, and without the tail of a long queue."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache

from ..planning import stalls
from ..sim.clock import Timers
from ..sim.queue import Ask
from ..sim.scheduler import Job, SimulatedSlurm
from ..slurm.model import Config, Request
from ..state import Stall

# A round's time grows with the queue, and jobs behind those that fill the site this many times buy and keep nothing.
_FILLS_LISTED = 3


class ReplayedSlurm(SimulatedSlurm):
    def __init__(
        self,
        timers: Timers,
        partitions: Mapping[str, str],
        config: Config,
        site_cpus: int,
        pools_for: Callable[[Ask], Hashable],
    ) -> None:
        """Jobs that need other pools have a backlog of their own, so that none is hidden while its pool could grow."""
        super().__init__(timers, partitions, config)
        self.last_round_at = math.inf
        self.planners_stalls: Callable[[], dict[str, Stall]] = dict
        self._pools_for = cache(pools_for)
        self._backlogs: dict[Hashable, _Backlog] = defaultdict(lambda: _Backlog(_FILLS_LISTED * site_cpus))

    def submit(self, request: Request, seconds: float, partition: str = "", held: bool = False) -> Job:
        job = super().submit(request, seconds, partition, held)
        if job.state == "PENDING":
            self._backlogs[self._pools_for(job.ask)].tail.append(job)
        return job

    def _lists_ended_since(self) -> float:
        """The rounds that were skipped would have seen these jobs."""
        return min(super()._lists_ended_since(), self.last_round_at)

    def _listed_as_waiting(self) -> list[Job]:
        known, now = self.planners_stalls(), self._timers.now()
        return [job for backlog in self._backlogs.values() for job in backlog.head(known, now)]


class _Backlog:
    """A job that has been listed stays so until it starts, since the planner forgets one that it does not see."""

    def __init__(self, cpus_listed: float) -> None:
        self.tail: deque[Job] = deque()
        self._cpus_listed = cpus_listed
        self._head: list[Job] = []
        self._cpus_of: Counter[Ask] = Counter()  # in the head
        self._cpus_that_count = 0  # of its jobs that are not set aside
        self._passed_over: dict[Ask, deque[Job]] = {}  # since enough jobs just like them are listed
        self._setbacks: dict[Ask, Stall] = {}
        self._read_at = -math.inf

    def head(self, known: dict[str, Stall], now: float) -> list[Job]:
        """Adds to `known` what the planner would have noted of the jobs that come into view."""
        for job in self._head:
            if job.id in known and known[job.id].strikes:
                self._setbacks[job.ask] = known[job.id]
        before, self._head = self._head, []
        self._cpus_of, self._cpus_that_count = Counter(), 0
        for job in filter(_waits, before):
            self._list(job, known, now)
        for job in filter(_waits, self._next_in_line()):
            # The planner sets a job aside together with all that are just like it.
            if job.submitted_at < self._read_at and (setback := self._setbacks.get(job.ask)):
                known[job.id] = setback.model_copy(update={"asked_at": None, "ready_since": None})
            self._list(job, known, now)
        self._read_at = now
        return self._head

    def _list(self, job: Job, known: Mapping[str, Stall], now: float) -> None:
        cpus = job.request.tasks * job.request.cpus_per_task
        self._head.append(job)
        self._cpus_of[job.ask] += cpus
        if job.id not in known or not stalls.shelved({job.id: known[job.id]}, now):
            self._cpus_that_count += cpus

    def _next_in_line(self) -> Iterator[Job]:
        """Ends once enough have been listed."""
        for ask, line in list(self._passed_over.items()):
            while line and self._cpus_of[ask] < self._cpus_listed:
                yield line.popleft()
            if not line:
                del self._passed_over[ask]
        while self.tail and self._cpus_that_count < self._cpus_listed:
            job = self.tail.popleft()
            if self._cpus_of[job.ask] < self._cpus_listed:
                yield job
            else:
                self._passed_over.setdefault(job.ask, deque()).append(job)


def _waits(job: Job) -> bool:
    return job.state == "PENDING"
