"""The loop: look, plan, act. Slurm, the cloud and the clock are passed in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import Cloud
from .config import Settings
from .errors import SlurmError
from .executor import Executor
from .observer import Observer
from .pacing import Pacer
from .planning import planner
from .planning.actions import ROUTINE, Action, Duty, Kind, Remove, SetDesired, SetEnabled
from .planning.planner import Plan
from .planning.rules import Rules
from .planning.snapshot import Snapshot
from .reporting import Reporter
from .slurm.model import Slurm
from .state import Memory, Store

_LONGEST_BACKOFF_SECONDS = 60
_LONGEST_REST_SECONDS = 30
_FOLLOW_UP_SECONDS = 1


class Daemon:
    def __init__(
        self,
        settings: Settings,
        slurm: Slurm,
        clouds: Mapping[str, Cloud],
        clock: Clock,
        store: Store,
        host: str,
        find_rival: Callable[[], str | None] = lambda: None,
        observing: bool = False,
    ) -> None:
        self.rules = Rules.from_settings(settings)
        self.observer = Observer(slurm, clouds, clock, store, host, settings, find_rival)
        self.reporter = Reporter(clock, observing)
        self.memory = store.load()
        self._settings = settings
        self._slurm = slurm
        self._clouds = clouds
        self._clock = clock
        self._store = store
        self._pacer = Pacer(slurm, clock, settings.daemon.glance_period)
        self._acted_at: dict[tuple[Duty, Kind], float] = {}
        self._locked_out: set[Kind] = set()
        self._failed_looks = 0
        self._save_error = ""

    def step(self) -> None:
        """One round, and the wait for the next."""
        period = self._settings.daemon.round_period
        try:
            snapshot = self.observer.look(self.memory)
        except (SlurmError, CloudError) as error:
            pause = min(period * 2.0 ** min(self._failed_looks, 10), _LONGEST_BACKOFF_SECONDS)
            self._failed_looks += 1
            if isinstance(error, SlurmError):  # while Slurm is away, no node can register or answer
                for group in self.memory.groups.values():
                    group.troubled_since = {key: at + pause for key, at in group.troubled_since.items()}
            self.reporter.could_not_look(error)
            self._pacer.note_round(self.observer.cloud_calls, 0, grew=False)
            self._pacer.sleep(pause)
            return
        self._failed_looks = 0

        plan, done = self.round(snapshot)
        grew = any(isinstance(action, SetDesired) and action.number > action.before for action in done)
        self._pacer.note_round(self.observer.cloud_calls, self.observer.slurm_seconds, grew)
        if any(isinstance(action, (Remove, SetEnabled)) for action in done):
            period = min(period, _FOLLOW_UP_SECONDS)  # the group may be about to replace what was removed
        elif all(isinstance(action, ROUTINE) for action in plan.actions):
            longest = min(self._settings.task.metric_report_period, _LONGEST_REST_SECONDS)
            period = max(period, min(plan.at_rest_for, longest))
        self._pacer.wait(period, plan.expects_nodes or grew, lambda: self._store.orders() != snapshot.orders)

    def round(self, snapshot: Snapshot) -> tuple[Plan, list[Action]]:
        plan = planner.plan(snapshot, self.rules, self.memory)
        self.reporter.confirm_gone(filter(snapshot.is_gone, self.memory.being_removed - plan.memory.being_removed))
        self._remember(plan.memory)
        done: list[Action] = []
        errors = list(plan.unreadable)
        if self.reporter.status.observing:
            self.reporter.would(plan.actions)
        else:
            self._act(snapshot, plan.actions, done, errors)
        self.reporter.finish_round(snapshot, plan, [*errors, *filter(None, [self._save_error])])
        return plan, done

    def _act(self, snapshot: Snapshot, planned: Iterable[Action], done: list[Action], errors: list[str]) -> None:
        batch = self._settings.as_.delete_instance_limit
        executor = Executor(self._slurm, self._clouds, self._clock, snapshot, self.memory, self._remember, batch)
        scaling = {pool for pool, fleet in snapshot.fleets.items() if fleet.group.scaling}
        self._locked_out = {(what, pool) for what, pool in self._locked_out if pool in scaling}
        started = self._clock.monotonic()
        for action in self._due(planned):
            if self._store.orders() != snapshot.orders:
                return  # an operator's pause takes effect between any two actions
            if isinstance(action, Remove) and any(_resizes(item, action.pool) for item in done):
                continue  # a group does one thing at a time, and jobs come first
            try:
                if result := executor.carry_out(action):
                    done.append(result)
                    self._acted_at.update({(duty, action.kind): started for duty in action.duties})
                    self.reporter.did(result)
            except (SlurmError, CloudError) as error:
                # One bad node must not hold up the rest. The next snapshot shows whether this landed.
                if isinstance(error, CloudError) and error.group_is_busy:
                    self._locked_out.add(action.kind)
                    self.reporter.waits_to(action)
                else:
                    errors.append(f"could not {action}: {error}")
            self.reporter.heartbeat()

    def _due(self, planned: Iterable[Action]) -> list[Action]:
        """A period holds for each kind of action by itself, so that no kind can starve another of its duty."""
        now = self._clock.monotonic()

        def has_rested(duty: Duty, kind: Kind) -> bool:
            period: float = getattr(self._settings.task, duty.value)
            return now - self._acted_at.get((duty, kind), -math.inf) >= period

        unlocked = (action for action in planned if action.kind not in self._locked_out)
        return [action for action in unlocked if all(has_rested(duty, action.kind) for duty in action.duties)]

    def _remember(self, memory: Memory) -> None:
        self.memory, self._save_error = memory, ""
        try:
            self._store.save(memory)
        except OSError as error:  # a full disk must not keep idle servers running
            self._save_error = f"cannot save the state in daemon.state-dir, so a restart would lose its brakes: {error}"


def _resizes(action: Action, pool: str) -> bool:
    return isinstance(action, (SetDesired, SetEnabled)) and action.pool == pool
