"""Which of the actions that are needed a round carries out, and which wait for a later round."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .actions import Action, GroupAction, Remove, SetDesired, SetEnabled
from .rules import Rules
from .snapshot import Snapshot


@dataclass
class Schedule:
    """What earlier rounds did, by kind of action. A daemon starts with an empty one."""

    done_at: dict[str, float] = field(default_factory=dict)  # by period and kind, on the monotonic clock
    locked_out: dict[str, str] = field(default_factory=dict)  # with the pool whose scaling activity must end first
    failed: set[str] = field(default_factory=set)  # in the last round

    def note_done(self, action: Action, snapshot: Snapshot) -> None:
        self.done_at.update({f"{period.value} {action.kind}": snapshot.monotonic for period in action.periods})

    def note_failure(self, action: Action, group_is_busy: bool) -> None:
        self.failed.add(action.kind)
        if group_is_busy and isinstance(action, GroupAction):
            self.locked_out[action.kind] = action.pool

    def split(
        self, needed: Sequence[Action], snapshot: Snapshot, rules: Rules
    ) -> tuple[tuple[Action, ...], tuple[Action, ...], Schedule]:
        """The actions of this round, the deferred ones, and a new schedule in which to note what the round does."""
        busy = {pool for pool, fleet in snapshot.fleets.items() if fleet.group.scaling}
        locked_out = {kind: pool for kind, pool in self.locked_out.items() if pool in busy}
        due = [each for each in needed if each.kind not in locked_out and self._is_due(each, snapshot, rules)]
        # A group does one thing at a time, and jobs come first. But a resize that keeps failing must not stop scale-in.
        removals = {each.pool: each for each in due if isinstance(each, Remove)}
        for resize in [each for each in due if isinstance(each, (SetDesired, SetEnabled))]:
            if removal_of_pool := removals.get(resize.pool):
                due.remove(resize if resize.kind in self.failed else removal_of_pool)
        chosen = set(map(id, due))
        deferred = tuple(each for each in needed if id(each) not in chosen)
        return tuple(due), deferred, Schedule(dict(self.done_at), locked_out)

    def _is_due(self, action: Action, snapshot: Snapshot, rules: Rules) -> bool:
        return all(
            snapshot.monotonic - self.done_at.get(f"{period.value} {action.kind}", -math.inf) >= rules.periods[period]
            for period in action.periods
        )
