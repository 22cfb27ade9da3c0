"""Carries out actions. Whatever could cost a job is checked against a fresh look at Slurm first."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import singledispatchmethod

from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import PROTECT_BATCH, Cloud, is_shortage
from .errors import SlurmError
from .planning import actions, brakes, concerns, marks, matching
from .planning.actions import Action, Target
from .planning.marks import Hold
from .planning.snapshot import Snapshot
from .slurm.model import Node, Slurm
from .state import GroupMemory, Memory

log = logging.getLogger(__name__)

_BATCH_TOO_LARGE = ("AS.4026", "AS.4043")
_SMALL_BATCH = 10  # some regions take no more, whatever the manual says


class Executor:
    """Serves one round. `remember` puts `memory` on disk."""

    def __init__(
        self,
        slurm: Slurm,
        clouds: Mapping[str, Cloud],
        clock: Clock,
        snapshot: Snapshot,
        memory: Memory,
        remember: Callable[[Memory], None],
        removal_batch: int,
    ) -> None:
        self._slurm = slurm
        self._clouds = clouds
        self._clock = clock
        self._snapshot = snapshot
        self._memory = memory
        self._remember = remember
        self._removal_batch = removal_batch

    @singledispatchmethod
    def carry_out(self, action: Action) -> Action | None:
        """Returns what was done, which may be less than was planned, or None if things have moved on."""
        raise NotImplementedError(type(action))

    @carry_out.register(actions.CreatePlaceholders)
    def _create_placeholders(self, action: actions.CreatePlaceholders) -> Action:
        self._slurm.create_future_nodes(action.names, action.shape)
        return action

    @carry_out.register(actions.DeletePlaceholders)
    def _delete_placeholders(self, action: actions.DeletePlaceholders) -> Action:
        delete_nodes(self._slurm, [self._snapshot.cluster.nodes[name] for name in action.names])
        return action

    @carry_out.register(actions.ResetPlaceholders)
    def _reset_placeholders(self, action: actions.ResetPlaceholders) -> Action:
        self._slurm.update_nodes(action.names, state="future")
        return action

    @carry_out.register(actions.RenewLease)
    def _renew_lease(self, action: actions.RenewLease) -> Action:
        self._slurm.update_nodes([action.placeholder], comment=action.text)
        return action

    @carry_out.register(actions.Label)
    def _label(self, action: actions.Label) -> Action:
        self._slurm.update_nodes([action.node], extra=marks.label(action.instance_id))
        return action

    @carry_out.register(actions.SetWeight)
    def _set_weight(self, action: actions.SetWeight) -> Action:
        self._slurm.update_nodes(action.names, weight=str(action.weight))
        return action

    @carry_out.register(actions.Protect)
    def _protect(self, action: actions.Protect) -> Action:
        self._memory_of(action.pool).protected.update(action.instance_ids)
        self._remember(self._memory)
        set_protection(self._clouds[action.pool], action.instance_ids, True)
        return action

    @carry_out.register(actions.SetDesired)
    def _set_desired(self, action: actions.SetDesired) -> Action:
        self._memory_of(action.pool).ordered += max(action.number - action.before, 0)
        self._remember(self._memory)
        try:
            self._clouds[action.pool].set_desired(action.number)
        except CloudError as error:
            if error.refused and is_shortage(f"{error.code} {error}"):
                brakes.note_shortage(self._memory_of(action.pool).brakes, str(error), self._now())
                self._remember(self._memory)
            raise
        return action

    @carry_out.register(actions.SetEnabled)
    def _set_enabled(self, action: actions.SetEnabled) -> Action:
        if not action.enabled:  # noted first, or after a restart it would pass for an operator's
            self._note_pause(action.pool, self._now())
        try:
            self._clouds[action.pool].set_enabled(action.enabled)
        except CloudError as error:
            if error.refused and not action.enabled:
                self._note_pause(action.pool, None)
            raise
        if action.enabled:
            self._note_pause(action.pool, None)
        return action

    def _note_pause(self, pool: str, at: float | None) -> None:
        self._memory_of(pool).brakes.group_paused_at = at
        self._remember(self._memory)

    @carry_out.register(actions.Fence)
    def _fence(self, action: actions.Fence) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        self._slurm.update_nodes([action.node], state="drain", reason=marks.reason(Hold.REMOVING, action.instance_id))
        return action

    @carry_out.register(actions.ReportWorkload)
    def _report_workload(self, action: actions.ReportWorkload) -> Action:
        self._clouds[action.pool].report_workload(action.value, self._clock.now(), action.shortfall)
        return action

    @carry_out.register(actions.Drain)
    def _drain(self, action: actions.Drain) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        self._slurm.update_nodes([action.node], state="drain", reason=marks.reason(Hold.IDLE, action.instance_id))
        return action

    @carry_out.register(actions.Resume)
    def _resume(self, action: actions.Resume) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        self._slurm.update_nodes([action.node], state="resume")
        return action

    @carry_out.register(actions.SetDown)
    def _set_down(self, action: actions.SetDown) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        self._slurm.update_nodes([action.node], state="down", reason=marks.reason(Hold.LOST, action.instance_id))
        return action

    @carry_out.register(actions.DeleteNode)
    def _delete_node(self, action: actions.DeleteNode) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        delete_nodes(self._slurm, [self._snapshot.cluster.nodes[action.node]])
        return action

    @carry_out.register(actions.Remove)
    def _remove(self, action: actions.Remove) -> Action | None:
        if any(target.looks_dead for target in action.targets):
            self._memory_of(action.pool).brakes.dead_removed_at = self._now()
            self._remember(self._memory)
        condemned = [target for target in action.targets[: self._removal_batch] if self._condemn(target)]
        empty = self._still_empty(condemned) if condemned else []
        if not empty:
            return None
        self._memory_of(action.pool).ordered += len(empty)  # the group may launch others in their place
        self._remember(self._memory)
        if not (removed := self._ask_to_remove(action.pool, empty)):
            return None
        self._memory_of(action.pool).removed_at.update({target.instance_id: self._now() for target in removed})
        self._remember(self._memory)
        return actions.Remove.of(action.pool, *removed)

    def _condemn(self, target: Target) -> bool:
        if target.node is None:
            return True
        if not self._is_as_planned(target.node):
            return False
        try:
            reason = marks.reason(Hold.REMOVING, target.instance_id)
            self._slurm.update_nodes([target.node], state="drain", reason=reason)
        except SlurmError as error:
            log.warning("%s stays, because it could not be drained: %s", target.node, error)
            return False
        return True

    def _still_empty(self, targets: Sequence[Target]) -> list[Target]:
        """No job lands once a drain has returned, so this look settles it."""
        cluster = self._slurm.read()
        if concerns.why_jobs_may_be_hidden(cluster):
            return []
        node_of = matching.match(self._snapshot.instances, self._snapshot.servers, cluster.nodes)

        def is_empty(target: Target) -> bool:
            node = node_of.get(target.instance_id)
            if node is None or target.node is None:
                return node is None and target.node is None
            ours = marks.hold_on(node) == (Hold.REMOVING, target.instance_id)
            return ours and node.name not in cluster.occupied and node.name not in cluster.reserved

        return list(filter(is_empty, targets))

    def _ask_to_remove(self, pool: str, targets: list[Target]) -> list[Target]:
        """A removal locks the group, so the first call that is accepted is also the round's last."""
        ids = [target.instance_id for target in targets]
        try:
            self._unprotect(pool, ids)
            self._clouds[pool].remove(ids)
        except CloudError as error:
            if not error.refused or error.status != 400 or error.group_is_busy:
                raise
            if error.code in _BATCH_TOO_LARGE and len(targets) > _SMALL_BATCH:
                return self._ask_to_remove(pool, targets[:_SMALL_BATCH])
            if len(targets) > 1:  # one bad instance fails its whole batch, so find it
                half = len(targets) // 2
                return self._ask_to_remove(pool, targets[:half]) or self._ask_to_remove(pool, targets[half:])
            log.warning("the cloud will not remove %s, which is set aside for a while: %s", targets[0].name, error)
            self._memory_of(pool).removal_refused_at[targets[0].instance_id] = self._now()
            self._remember(self._memory)
            return []
        return targets

    def _unprotect(self, pool: str, ids: Sequence[str]) -> None:
        """Removing a protected instance may only take it out of the group, and leave its server running."""
        protected = {instance.id for instance in self._snapshot.fleets[pool].instances if instance.protected}
        protected.update(self._memory_of(pool).protected)  # the list may be older than this round's protection
        set_protection(self._clouds[pool], [key for key in ids if key in protected], False)

    def _now(self) -> float:
        return self._memory.steady_time(self._clock)

    def _memory_of(self, pool: str) -> GroupMemory:
        return self._memory.groups[self._snapshot.fleets[pool].group.id]

    def _is_as_planned(self, name: str) -> bool:
        """Our reason would overwrite that of an operator who has drained the node since the snapshot.

        Slurm has no conditional update, so each write gets a look of its own, right before it.
        """
        then, now = self._snapshot.cluster.nodes[name], self._slurm.nodes().get(name)
        return now is not None and _standing(now) == _standing(then)


def _standing(node: Node) -> tuple[object, ...]:
    return (node.drained, node.down, node.reason, node.started_at, node.cpus_used)


def delete_nodes(slurm: Slurm, nodes: Sequence[Node]) -> None:
    """Slurm refuses to delete a node in an active reservation. Setting it to FUTURE clears that flag for a moment."""
    if reserved := [node for node in nodes if "RESERVED" in node.state]:
        if already_future := [node.name for node in reserved if "FUTURE" in node.state]:
            slurm.update_nodes(already_future, state="down", reason="scaler: about to be deleted")
        slurm.update_nodes([node.name for node in reserved], state="future")
    slurm.delete_nodes([node.name for node in nodes])


def set_protection(cloud: Cloud, instance_ids: Sequence[str], protected: bool) -> None:
    for start in range(0, len(instance_ids), PROTECT_BATCH):
        cloud.set_protection(instance_ids[start : start + PROTECT_BATCH], protected)
