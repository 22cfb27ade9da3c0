"""Plays jobs to the real daemon, and spares it the rounds in which nothing can have changed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from ..config import Settings
from ..daemon import Daemon
from ..errors import ScalerError
from ..planning.actions import ROUTINE, Action, DeleteNode, Label, Protect, Remove, SetDesired
from ..planning.members import Standing
from ..planning.planner import Plan
from ..planning.rules import Rules
from ..planning.snapshot import Snapshot
from ..reporting import Reporter
from ..sim.scheduler import Job
from ..slurm.model import Request
from ..state import Memory, VolatileStore
from .jobs import PastJob
from .outcome import Outcome
from .site import Conditions, Site

# Chores change no job's wait and no server's life, so they are left to a round that is due anyway.
_CHORES = (*ROUTINE, Label, Protect, DeleteNode)
_WITHOUT_SEQUEL = (*_CHORES, SetDesired, Remove)
_LONGEST_STANDSTILL_SECONDS = 30 * 86400


class Player:
    def __init__(self, settings: Settings, conditions: Conditions) -> None:
        rules = Rules.from_settings(settings)
        if conditions.boot_seconds >= rules.register_timeout:
            raise ScalerError(
                f"no node would ever join: --boot-seconds is {conditions.boot_seconds:,.10g}, and must be under "
                f"slurm.register-timeout-minutes, which is {rules.register_timeout / 60:g} "
                f"({rules.register_timeout:,.10g} s)"
            )
        self.site = site = Site(rules, conditions)
        self.daemon = Daemon(settings, site.slurm, site.clouds, site.clock, _Unsaved(), "master")
        self.daemon.rules = replace(rules, stable_nodes=frozenset(site.stable), keeps_placeholders=False)
        self.daemon.reporter = _Silence(site.clock, observing=False)
        site.slurm.planners_stalls = lambda: self.daemon.memory.stalls
        self._clock = site.clock
        self._periods = settings.daemon
        self._idle_times = {time for pool in rules.pools for time in (pool.idle_time, rules.longest_unused(pool))}
        self._has_spares = any(pool.spare_nodes for pool in rules.pools)
        self._submitted: list[Job] = []
        self._arrivals_left = 0
        self._looked_at = 0.0
        self._noticed_at = math.inf  # when a glance will show a job that has had to wait
        self._ended = 0
        self.left_out: Counter[str] = Counter()  # the jobs that fit nowhere, by cause
        self.progress: Callable[[int], object] = lambda _jobs: None  # told how many more jobs are done with

    def play(self, history: Sequence[PastJob]) -> Outcome:
        played = self.book(history)
        jobs, active_at = self.site.slurm.jobs, 0.0
        while self.turn():
            if self._arrivals_left or not jobs or self.site.slurm.placed:
                active_at = self._clock.monotonic()
            elif self._clock.monotonic() - active_at > _LONGEST_STANDSTILL_SECONDS + self.daemon.rules.job_wait_time:
                raise ScalerError(f"the planner buys nothing that would start {len(jobs):,} of the jobs")
        return Outcome.of(self.daemon.rules, self.site, played, self._submitted, len(history) - len(played))

    def book(self, history: Sequence[PastJob]) -> list[PastJob]:
        """Sets the arrival of each job that this site could run, and returns those."""
        place, why_no_place, played = cache(self.site.place), cache(self.site.why_no_place), []
        for job in history:
            if placed := place(job.request, job.partition):
                played.append(job)
                self._book(*placed, job.seconds, job.arrives_at - played[0].arrives_at)
            else:
                self.left_out[why_no_place(job.request, job.partition)] += 1
                self.progress(1)
        if not played:
            raise ScalerError(f"no job fits: {'; '.join(cause for cause, _jobs in self.left_out.most_common())}")
        return played

    def _book(self, request: Request, partition: str, seconds: float, delay: float) -> None:
        def notice() -> None:
            if not self._is_full(partition):
                self._noticed_at = min(self._noticed_at, self._clock.monotonic() + self._periods.glance_period / 2)

        def arrive() -> None:
            job = self.site.slurm.submit(request, seconds, partition)
            self._submitted.append(job)
            self._arrivals_left -= 1
            if job.started_at is None:
                notice()
                self._clock.call_later(self.daemon.rules.job_wait_time, notice)

        self._arrivals_left += 1
        self._clock.call_later(delay, arrive)

    def turn(self) -> bool:
        """One round, and the wait for the next. False once the jobs are done and nothing more will go."""
        started, self._noticed_at = self._clock.monotonic(), math.inf
        self._looked_at = self._clock.now()
        plan, done = self.daemon.round(self.daemon.observer.look(self.daemon.memory))
        self.site.slurm.last_round_at = self._looked_at
        self._clock.sleep(0)  # the group starts on what it was asked
        if self._has_work_left(plan, done):
            self._sleep_while_locked()
        elif not self._sleep_until_news(self._has_spares or _keeps_overdue_nodes(plan)):
            return False
        period = self._periods.round_period
        due = started + period * max(math.ceil((self._clock.monotonic() - started) / period), 1)
        while (left := min(due, self._noticed_at) - self._clock.monotonic()) > 1e-6:
            self._sleep_for_at_most(left)
        return True

    def _has_work_left(self, plan: Plan, done: Sequence[Action]) -> bool:
        """An action has a sequel, or has had to wait for the group or for one of the `task` periods."""
        if any(not isinstance(action, _WITHOUT_SEQUEL) for action in done):
            return True
        if any(not isinstance(action, _CHORES) and action not in done for action in plan.actions):
            return True
        removing = {target.node for action in done if isinstance(action, Remove) for target in action.targets}
        held = (member for pool in plan.pools for member in pool.situation.having(Standing.DRAINED, Standing.CONDEMNED))
        return any(member.name not in removing for member in held)

    def _sleep_while_locked(self) -> None:
        clouds = self.site.clouds.values()
        while self._noticed_at == math.inf and all(cloud.state.scaling for cloud in clouds):
            if self._sleep_for_at_most(self._until_an_idle_time_is_up()):
                return

    def _sleep_until_news(self, any_change_matters: bool) -> bool:
        """Jobs come and go unseen while none could buy a node, take a spare or release one, and no idle time is up."""
        before, latest = self._state(), self._clock.monotonic() + self.daemon.rules.start_timeout
        while self._noticed_at == math.inf:
            waiting = not all(map(self._is_full, self.site.slurm.queue.partitions))
            if (waiting or any_change_matters) and self._state() != before:
                break
            # The planner's own time limits are no events, so while jobs wait it is also asked now and then.
            until_due = min(self._until_an_idle_time_is_up(), latest - self._clock.monotonic() if waiting else math.inf)
            if until_due == math.inf and self._is_over():
                return False
            if self._sleep_for_at_most(until_due):
                break
        return True

    def _sleep_for_at_most(self, seconds: float) -> bool:
        """Wakes at the next event, and says whether the time is up."""
        until_event = self._clock.until_next_event()
        self._clock.sleep(min(seconds, until_event))
        if newly_ended := len(self._submitted) - len(self.site.slurm.jobs) - self._ended:
            self._ended += newly_ended
            self.progress(newly_ended)
        return seconds <= until_event

    def _is_full(self, partition: str) -> bool:
        """Its pools have their maximum and each node has a job, so its queue can neither buy nor keep anything."""
        groups = [self.site.clouds[pool.name].state for pool in self.daemon.rules.pools if pool.partition == partition]
        if any(group.desired < group.maximum for group in groups):
            return False
        nodes = (node for node in self.site.slurm.records.values() if node.dynamic and partition in node.partitions)
        return sum(bool(node.cpus_used) for node in nodes) == sum(group.maximum for group in groups)

    def _state(self) -> tuple[int, ...]:
        """It changes when a job arrives or ends, and when a node joins or a server goes."""
        servers = sum(len(machines.running) for machines in self.site.machines.values())
        return (self._arrivals_left, len(self.site.slurm.jobs), len(self.site.slurm.records), servers)

    def _is_over(self) -> bool:
        if (
            self._arrivals_left
            or self.site.slurm.jobs
            or any(cloud.state.scaling for cloud in self.site.clouds.values())
        ):
            return False
        names = (name for machines in self.site.machines.values() for name, _since in machines.running.values())
        return all(name in self.site.slurm.records for name in names)

    def _until_an_idle_time_is_up(self) -> float:
        now, nodes = self._clock.now(), self.site.slurm.records.values()
        since = {node.last_busy_at or 0 for node in nodes if not node.cpus_used and node.dynamic}
        ends = (at + idle_time for at in since for idle_time in self._idle_times)
        return max(min((end for end in ends if end > self._looked_at), default=math.inf) - now, 0)


def _keeps_overdue_nodes(plan: Plan) -> bool:
    """For a waiting job. They go as soon as it starts elsewhere."""
    return any(
        member.name in pool.need.awaited and pool.situation.idle_for(member) >= pool.situation.pool.idle_time
        for pool in plan.pools
        for member in pool.situation.having(Standing.IDLE)
    )


class _Unsaved(VolatileStore):
    def save(self, memory: Memory) -> None:
        pass  # this daemon is never restarted


class _Silence(Reporter):
    def finish_round(self, snapshot: Snapshot, plan: Plan, errors: list[str]) -> None:
        pass

    def did(self, action: Action) -> None:
        pass

    def waits_to(self, action: Action) -> None:
        pass

    def confirm_gone(self, server_ids: Iterable[str]) -> None:
        pass
