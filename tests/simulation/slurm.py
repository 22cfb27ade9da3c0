"""The simulated Slurm with what only tests need: reservations, reboots, jobs that fail, and a count of killed jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from slurm_scaler.sim.clock import Timers
from slurm_scaler.sim.scheduler import Job, SimulatedSlurm
from slurm_scaler.slurm.model import Cluster, Config, Node, Reservation, Shape, WaitingJob


class ScriptedSlurm(SimulatedSlurm):
    def __init__(self, timers: Timers, partitions: Mapping[str, str], config: Config) -> None:
        super().__init__(timers, partitions, config)
        self.reservations: list[Reservation] = []
        self.killed: list[str] = []  # jobs whose node was switched off under them
        self.refuses: Callable[[Job], bool] = lambda _job: False  # for a cause that it does not tell
        self.reason_of: Callable[[Job], str] = lambda _job: "Resources"
        self.fails_jobs: Callable[[str], str | None] = lambda _node: None  # with which reason, as in "Prolog error"

    def read(self) -> Cluster:
        return replace(super().read(), reservations=tuple(map(self._with_its_nodes, self.reservations)))

    def suspend(self, job: Job) -> None:
        self._account(job, -1)
        job.state = "SUSPENDED"

    def cancel(self, job: Job) -> None:
        if job.shares:
            self._end(job, "CANCELLED")
        else:
            self.queue.remove(int(job.id), job.spec)
            self._vacate(job, "CANCELLED")
            del self.jobs[job.id]
            self._schedule()

    def register(self, name: str, address: str, shape: Shape, dynamic: bool = True, weight: int = 1) -> None:
        if name not in self.records:
            super().register(name, address, shape, dynamic, weight)
            return
        if "NOT_RESPONDING" in self.records[name].state:  # it has rebooted, so its jobs are requeued
            for job in self._jobs_on(name):
                self._requeue(job)
        old = self.records[name]
        self._change(old, address=address, started_at=self._timers.now(), state=old.state - {"NOT_RESPONDING"})
        self._schedule()

    def switch_off(self, name: str, by_accident: bool = False) -> None:
        if not by_accident:
            self._count_as_killed(name)
        super().switch_off(name)

    def _set_state(self, name: str, state: str) -> None:
        if state == "down":
            self._count_as_killed(name)
        super()._set_state(name, state)
        if state == "down":
            for job in self._jobs_on(name):
                self._requeue(job)

    def _requeue(self, job: Job) -> None:
        self._vacate(job, "PENDING")
        self.queue.add(int(job.id), job.spec)

    def _jobs_on(self, name: str) -> list[Job]:
        return [job for job in self.placed.values() if name in job.shares]

    def _count_as_killed(self, name: str) -> None:
        if name not in self.records or "NOT_RESPONDING" not in self.records[name].state:
            self.killed += [job.id for job in self._jobs_on(name)]

    def _as_waiting(self, job: Job) -> WaitingJob:
        if job.held:
            return WaitingJob(job.id, job.request, (job.partition,), "JobHeldUser", priority=0, eligible_at=None)
        return replace(super()._as_waiting(job), reason=self.reason_of(job))

    def _with_its_nodes(self, reservation: Reservation) -> Reservation:
        if not reservation.whole_cluster and not reservation.whole_partition:
            return reservation
        taken_in = (
            name
            for name, node in self.records.items()
            if reservation.whole_cluster or reservation.whole_partition in node.partitions
        )
        return replace(reservation, nodes=frozenset(taken_in))

    def _free_nodes(self) -> list[Node]:
        reserved = {name for item in self.reservations if item.active for name in self._with_its_nodes(item).nodes}
        return [node for node in super()._free_nodes() if node.name not in reserved]

    def _may_start(self, job: Job) -> bool:
        return super()._may_start(job) and not self.refuses(job)

    def _run(self, job: Job) -> None:
        start, faults = job.starts, {name: reason for name in job.shares if (reason := self.fails_jobs(name))}

        def end() -> None:
            if job.state != "RUNNING" or job.starts != start:  # it was cancelled, suspended or requeued meanwhile
                return
            if not faults:
                self._end(job, "COMPLETED")
                return
            self._requeue(job)
            for name, reason in faults.items():
                self._take_out(name, reason)
            self._schedule()

        self._timers.call_later(1 if faults else job.seconds, end)

    def _take_out(self, name: str, reason: str) -> None:
        if reason == "Not responding":
            self.switch_off(name, by_accident=True)
        elif (node := self.records.get(name)) and not node.drained:  # Slurm keeps the reason of an earlier drain
            self._change(node, state=node.state | {"DRAIN"}, reason=reason)
