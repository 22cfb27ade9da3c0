"""The loop: look, plan, act. Slurm, the cloud and the clock are passed in."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable

from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import Cloud
from .config import Settings
from .errors import SlurmError
from .executor import Executor
from .observer import Observer
from .planning import planner
from .planning.actions import Action, Duty, RenewLease, ReportWorkload
from .planning.snapshot import Pool, Snapshot
from .slurm.model import Slurm
from .state import Memory, Store
from .status import Decision, Picture, Status

log = logging.getLogger(__name__)

_DECISIONS_KEPT = 50
_LONGEST_BACKOFF_SECONDS = 60
_REPEAT_WARNING_SECONDS = 3600


class Daemon:
    def __init__(self, settings: Settings, slurm: Slurm, cloud: Cloud, clock: Clock, store: Store, host: str) -> None:
        self.status = Status()
        self.pool = Pool.from_settings(settings.slurm)
        self.observer = Observer(slurm, cloud, clock, host, self.pool.partition, settings.as_.list_instance_limit)
        self.memory = store.load()
        self._settings = settings
        self._slurm = slurm
        self._cloud = cloud
        self._clock = clock
        self._store = store
        self._acted_at: dict[tuple[Duty, type[Action]], float] = {}
        self._warned_at: dict[str, float] = {}
        self._last_routine: dict[type[Action], str] = {}
        self._failed_looks = 0

    def run(self, publish: Callable[[Status], None]) -> None:
        while True:
            pause = self.round()
            try:
                publish(self.status)
            except OSError as error:
                self._warn([f"cannot write the status: {error}"])
            self._clock.sleep(pause)

    def round(self) -> float:
        """Returns the seconds to wait before the next."""
        period = self._settings.daemon.round_period
        try:
            snapshot = self.observer.look(self.memory)
        except (SlurmError, CloudError) as error:
            self.status.errors = [str(error)]
            self._warn([f"nothing is changed until this can be read again: {error}"])
            pause = min(period * 2.0 ** min(self._failed_looks, 10), _LONGEST_BACKOFF_SECONDS)
            self._failed_looks += 1
            # Time during which nobody could look is no evidence that a node stayed down.
            self.memory.troubled_since = {key: at + pause for key, at in self.memory.troubled_since.items()}
            return pause
        if self._failed_looks:
            log.info("Slurm and the cloud can be read again")
            self._failed_looks = 0

        plan = planner.plan(snapshot, self.pool, self.memory)
        for instance_id in self.memory.removed_at.keys() - plan.memory.removed_at.keys():
            log.info("ECS confirms that server %s is gone", instance_id)
        self._remember(plan.memory)
        self.status.errors = self._act(snapshot, plan.actions)
        self.status.picture = Picture.of(snapshot, plan)
        self._warn([*plan.warnings, *self.status.errors])
        return period

    def _act(self, snapshot: Snapshot, planned: Iterable[Action]) -> list[str]:
        batch = self._settings.as_.delete_instance_limit
        executor = Executor(self._slurm, self._cloud, self._clock, snapshot, self.memory, self._remember, batch)
        errors = []
        for action in self._due(planned):
            try:
                self._record(executor.carry_out(action))
            except (SlurmError, CloudError) as error:
                # One bad node must not hold up the rest. The next snapshot shows whether this landed.
                if isinstance(error, CloudError) and error.group_is_busy:
                    self._log_if_new(action, f"waiting for the group's activity to end, to {action}")
                else:
                    errors.append(f"could not {action}: {error}")
        return errors

    def _due(self, planned: Iterable[Action]) -> list[Action]:
        """A period holds for each kind of action by itself, so that no kind can starve another of its duty."""
        now = self._clock.monotonic()

        def has_rested(duty: Duty, kind: type[Action]) -> bool:
            period: float = getattr(self._settings.task, duty.value)
            return now - self._acted_at.get((duty, kind), -math.inf) >= period

        due = [action for action in planned if all(has_rested(duty, type(action)) for duty in action.duties)]
        self._acted_at.update({(duty, type(action)): now for action in due for duty in action.duties})
        return due

    def _record(self, action: Action | None) -> None:
        if action is None:
            return
        now = self._clock.now()
        if isinstance(action, ReportWorkload):
            self.status.metric_reported_at = now
        line = f"{action}: {action.reason}"
        if isinstance(action, (ReportWorkload, RenewLease)):
            self._log_if_new(action, line)
            return
        log.info("%s", line)
        decision = Decision(at=now, action=str(action), reason=action.reason)
        self.status.decisions = [*self.status.decisions, decision][-_DECISIONS_KEPT:]

    def _log_if_new(self, action: Action, line: str) -> None:
        """For what recurs every round or every minute."""
        if self._last_routine.get(type(action)) != line:
            log.info("%s", line)
        self._last_routine[type(action)] = line

    def _remember(self, memory: Memory) -> None:
        self.memory = memory
        try:
            self._store.save(memory)
        except OSError as error:  # a full disk must not keep idle servers running
            self._warn([f"cannot save the state: {error}"])

    def _warn(self, warnings: Iterable[str]) -> None:
        now = self._clock.monotonic()
        self._warned_at = {text: at for text, at in self._warned_at.items() if now - at < _REPEAT_WARNING_SECONDS}
        for text in warnings:
            if text not in self._warned_at:
                log.warning("%s", text)
                self._warned_at[text] = now
