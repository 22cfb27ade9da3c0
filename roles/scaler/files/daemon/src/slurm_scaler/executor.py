"""Carries out actions. Whatever could cost a job is checked against a fresh read of Slurm first."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import singledispatchmethod

from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import PROTECT_BATCH, Cloud, is_shortage
from .errors import SlurmError
from .planning import actions, launches, marks, matching, plausibility
from .planning.actions import Action, Removal
from .planning.marks import NodeReason
from .planning.saved_state import GroupState, SavedState
from .planning.snapshot import Snapshot
from .slurm.model import Node, Slurm

log = logging.getLogger(__name__)

_BATCH_TOO_LARGE = ("AS.4026", "AS.4043")
_SMALL_BATCH = 10  # some regions take no more, whatever the manual says


class Executor:
    """Serves one round. `save` puts `saved` on disk."""

    def __init__(
        self,
        slurm: Slurm,
        clouds: Mapping[str, Cloud],
        clock: Clock,
        snapshot: Snapshot,
        saved: SavedState,
        save: Callable[[SavedState], None],
    ) -> None:
        self._slurm = slurm
        self._clouds = clouds
        self._clock = clock
        self._snapshot = snapshot
        self._saved = saved
        self._save = save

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
        self._saved_of(action.pool).protected.update(action.instance_ids)
        self._save(self._saved)
        set_protection(self._clouds[action.pool], action.instance_ids, True)
        return action

    @carry_out.register(actions.SetDesired)
    def _set_desired(self, action: actions.SetDesired) -> Action:
        self._saved_of(action.pool).requested += max(action.number - action.before, 0)
        self._save(self._saved)
        try:
            self._clouds[action.pool].set_desired(action.number)
        except CloudError as error:
            if error.refused and is_shortage(f"{error.code} {error}"):
                launches.note_shortage(self._saved_of(action.pool).launches, str(error), self._now())
                self._save(self._saved)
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
        self._saved_of(pool).launches.group_paused_at = at
        self._save(self._saved)

    @carry_out.register(actions.Fence)
    def _fence(self, action: actions.Fence) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        self._slurm.update_nodes(
            [action.node], state="drain", reason=marks.reason(NodeReason.REMOVING, action.instance_id)
        )
        return action

    @carry_out.register(actions.ReportWorkload)
    def _report_workload(self, action: actions.ReportWorkload) -> Action:
        self._clouds[action.pool].report_workload(action.value, self._clock.now(), action.shortfall)
        return action

    @carry_out.register(actions.Drain)
    def _drain(self, action: actions.Drain) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        self._slurm.update_nodes([action.node], state="drain", reason=marks.reason(NodeReason.IDLE, action.instance_id))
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
        self._slurm.update_nodes([action.node], state="down", reason=marks.reason(NodeReason.LOST, action.instance_id))
        return action

    @carry_out.register(actions.DeleteNode)
    def _delete_node(self, action: actions.DeleteNode) -> Action | None:
        if not self._is_as_planned(action.node):
            return None
        delete_nodes(self._slurm, [self._snapshot.cluster.nodes[action.node]])
        return action

    @carry_out.register(actions.Remove)
    def _remove(self, action: actions.Remove) -> Action | None:
        if any(removal.unresponsive for removal in action.removals):
            self._saved_of(action.pool).launches.unresponsive_removed_at = self._now()
            self._save(self._saved)
        marked = [removal for removal in action.removals if self._mark_for_removal(removal)]
        empty = self._still_empty(marked) if marked else []
        if not empty:
            return None
        self._saved_of(action.pool).requested += len(empty)  # the group may launch others in their place
        self._save(self._saved)
        if not (removed := self._ask_to_remove(action.pool, empty)):
            return None
        self._saved_of(action.pool).removed_at.update({removal.instance_id: self._now() for removal in removed})
        self._save(self._saved)
        return actions.Remove.of(action.pool, *removed)

    def _mark_for_removal(self, removal: Removal) -> bool:
        if removal.node is None:
            return True
        if not self._is_as_planned(removal.node):
            return False
        try:
            reason = marks.reason(NodeReason.REMOVING, removal.instance_id)
            self._slurm.update_nodes([removal.node], state="drain", reason=reason)
        except SlurmError as error:
            log.warning("%s stays, because it could not be drained: %s", removal.node, error)
            return False
        return True

    def _still_empty(self, removals: Sequence[Removal]) -> list[Removal]:
        """No job lands once a drain has returned, so this read settles it."""
        cluster = self._slurm.read()
        if plausibility.why_jobs_may_be_hidden(cluster):
            return []
        node_of = matching.match(self._snapshot.instances, self._snapshot.servers, cluster.nodes)

        def is_empty(removal: Removal) -> bool:
            node = node_of.get(removal.instance_id)
            if node is None or removal.node is None:
                return node is None and removal.node is None
            ours = marks.reason_on(node) == (NodeReason.REMOVING, removal.instance_id)
            return ours and node.name not in cluster.occupied and node.name not in cluster.reserved

        return list(filter(is_empty, removals))

    def _ask_to_remove(self, pool: str, removals: list[Removal]) -> list[Removal]:
        """A removal locks the group, so the first call that is accepted is also the round's last."""
        ids = [removal.instance_id for removal in removals]
        try:
            self._unprotect(pool, ids)
            self._clouds[pool].remove(ids)
        except CloudError as error:
            if not error.refused or error.status != 400 or error.group_is_busy:
                raise
            if error.code in _BATCH_TOO_LARGE and len(removals) > _SMALL_BATCH:
                return self._ask_to_remove(pool, removals[:_SMALL_BATCH])
            if len(removals) > 1:  # one bad instance fails its whole batch, so find it
                half = len(removals) // 2
                return self._ask_to_remove(pool, removals[:half]) or self._ask_to_remove(pool, removals[half:])
            log.warning("the cloud will not remove %s, so that is tried again later: %s", removals[0].name, error)
            self._saved_of(pool).removal_refused_at[removals[0].instance_id] = self._now()
            self._save(self._saved)
            return []
        return removals

    def _unprotect(self, pool: str, ids: Sequence[str]) -> None:
        """Removing a protected instance may only take it out of the group, and leave its server running."""
        protected = {instance.id for instance in self._snapshot.fleets[pool].instances if instance.protected}
        protected.update(self._saved_of(pool).protected)  # the list may be older than this round's protection
        set_protection(self._clouds[pool], [key for key in ids if key in protected], False)

    def _now(self) -> float:
        return self._saved.steady_time(self._clock)

    def _saved_of(self, pool: str) -> GroupState:
        return self._saved.groups[self._snapshot.fleets[pool].group.id]

    def _is_as_planned(self, name: str) -> bool:
        """Our reason would overwrite that of an operator who has drained the node since the snapshot.

        Slurm has no conditional update, so each write gets a read of its own, right before it.
        """
        then, now = self._snapshot.cluster.nodes[name], self._slurm.nodes().get(name)
        return now is not None and _condition(now) == _condition(then)


def _condition(node: Node) -> tuple[object, ...]:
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
