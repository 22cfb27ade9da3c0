"""Carries out actions. Whatever could kill a job is checked against a fresh read of Slurm first."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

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


@dataclass
class Executor:
    """Serves one round."""

    slurm: Slurm
    clouds: Mapping[str, Cloud]
    clock: Clock
    snapshot: Snapshot
    saved: SavedState
    save: Callable[[SavedState], None]

    def carry_out(self, action: Action) -> Action | None:
        """Returns what was done, which may be less than was planned, or None if a node has changed meanwhile."""
        if isinstance(action, actions.Remove):
            return self._remove(action)
        if isinstance(action, actions.GroupAction):
            self._change_group(action)
        elif not isinstance(action, actions.NodeAction):
            self._change_records(action)
        elif self._is_as_planned(action.node):
            self._change_node_state(action)
        else:
            return None
        return action

    def _change_records(self, action: Action) -> None:
        """These changes cannot affect a running job."""
        if isinstance(action, actions.CreatePlaceholders):
            self.slurm.create_future_nodes(action.names, action.shape)
        elif isinstance(action, actions.DeletePlaceholders):
            delete_nodes(self.slurm, [self.snapshot.cluster.nodes[name] for name in action.names])
        elif isinstance(action, actions.ResetPlaceholders):
            self.slurm.update_nodes(action.names, state="future")
        elif isinstance(action, actions.RenewLease):
            self.slurm.update_nodes([action.placeholder], comment=action.text)
        elif isinstance(action, actions.Label):
            self.slurm.update_nodes([action.node], extra=marks.label(action.instance_id))
        elif isinstance(action, actions.SetWeight):
            self.slurm.update_nodes(action.names, weight=str(action.weight))
        else:
            raise NotImplementedError(type(action))

    def _change_node_state(self, action: actions.NodeAction) -> None:
        if isinstance(action, actions.Fence):
            self._take_out_of_service(action.node, "drain", NodeReason.REMOVING, action.instance_id)
        elif isinstance(action, actions.Drain):
            self._take_out_of_service(action.node, "drain", NodeReason.IDLE, action.instance_id)
        elif isinstance(action, actions.SetDown):
            self._take_out_of_service(action.node, "down", NodeReason.LOST, action.instance_id)
        elif isinstance(action, actions.Resume):
            self.slurm.update_nodes([action.node], state="resume")
        elif isinstance(action, actions.DeleteNode):
            delete_nodes(self.slurm, [self.snapshot.cluster.nodes[action.node]])
        else:
            raise NotImplementedError(type(action))

    def _take_out_of_service(self, node: str, state: str, reason: NodeReason, instance_id: str) -> None:
        self.slurm.update_nodes([node], state=state, reason=marks.reason(reason, instance_id))

    def _change_group(self, action: actions.GroupAction) -> None:
        if isinstance(action, actions.Protect):
            self._saved_of(action.pool).protected.update(action.instance_ids)
            self.save(self.saved)
            set_protection(self.clouds[action.pool], action.instance_ids, True)
        elif isinstance(action, actions.SetDesired):
            self._set_desired(action)
        elif isinstance(action, actions.SetEnabled):
            self._set_enabled(action)
        elif isinstance(action, actions.ReportWorkload):
            self.clouds[action.pool].report_workload(action.value, self.clock.now(), action.shortfall)
        else:
            raise NotImplementedError(type(action))

    def _set_desired(self, action: actions.SetDesired) -> None:
        self._saved_of(action.pool).requested += max(action.number - action.before, 0)
        self.save(self.saved)
        try:
            self.clouds[action.pool].set_desired(action.number)
        except CloudError as error:
            if error.refused and is_shortage(f"{error.code} {error}"):
                launches.note_shortage(self._saved_of(action.pool).launches, str(error), self._now())
                self.save(self.saved)
            raise

    def _set_enabled(self, action: actions.SetEnabled) -> None:
        if not action.enabled:  # saved first, or after a restart it would look like an operator's pause
            self._note_pause(action.pool, self._now())
        try:
            self.clouds[action.pool].set_enabled(action.enabled)
        except CloudError as error:
            if error.refused and not action.enabled:
                self._note_pause(action.pool, None)
            raise
        if action.enabled:
            self._note_pause(action.pool, None)

    def _note_pause(self, pool: str, at: float | None) -> None:
        self._saved_of(pool).launches.group_paused_at = at
        self.save(self.saved)

    def _remove(self, action: actions.Remove) -> Action | None:
        if any(removal.unresponsive for removal in action.removals):
            self._saved_of(action.pool).launches.unresponsive_removed_at = self._now()
            self.save(self.saved)
        marked = [removal for removal in action.removals if self._mark_for_removal(removal)]
        empty = self._still_empty(marked) if marked else []
        if not empty:
            return None
        self._saved_of(action.pool).requested += len(empty)  # the group may launch others in their place
        self.save(self.saved)
        if not (removed := self._ask_to_remove(action.pool, empty)):
            return None
        self._saved_of(action.pool).removed_at.update({removal.instance_id: self._now() for removal in removed})
        self.save(self.saved)
        return actions.Remove.of(action.pool, *removed)

    def _mark_for_removal(self, removal: Removal) -> bool:
        if removal.node is None:
            return True
        if not self._is_as_planned(removal.node):
            return False
        try:
            self._take_out_of_service(removal.node, "drain", NodeReason.REMOVING, removal.instance_id)
        except SlurmError as error:
            log.warning("node %s was not removed, because it could not be drained: %s; will retry", removal.node, error)
            return False
        return True

    def _still_empty(self, removals: Sequence[Removal]) -> list[Removal]:
        """No job starts on a drained node, so a node that is empty in this read stays empty."""
        cluster = self.slurm.read()
        if plausibility.why_jobs_may_be_hidden(cluster):
            return []
        node_of = matching.match(self.snapshot.instances, self.snapshot.servers, cluster.nodes)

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
            self.clouds[pool].remove(ids)
        except CloudError as error:
            if not error.refused or error.status != 400 or error.group_is_busy:
                raise
            if error.code in _BATCH_TOO_LARGE and len(removals) > _SMALL_BATCH:
                return self._ask_to_remove(pool, removals[:_SMALL_BATCH])
            if len(removals) > 1:  # one bad instance fails its whole batch, so find it
                half = len(removals) // 2
                return self._ask_to_remove(pool, removals[:half]) or self._ask_to_remove(pool, removals[half:])
            log.warning("the cloud refused to remove %s; the scaler will try again later: %s", removals[0].name, error)
            self._saved_of(pool).removal_refused_at[removals[0].instance_id] = self._now()
            self.save(self.saved)
            return []
        return removals

    def _unprotect(self, pool: str, ids: Sequence[str]) -> None:
        """Removing a protected instance may only take it out of the group, and leave its server running."""
        protected = {instance.id for instance in self.snapshot.fleets[pool].instances if instance.protected}
        protected.update(self._saved_of(pool).protected)  # the list may be older than this round's protection
        set_protection(self.clouds[pool], [key for key in ids if key in protected], False)

    def _now(self) -> float:
        return self.saved.steady_time(self.clock)

    def _saved_of(self, pool: str) -> GroupState:
        return self.saved.groups[self.snapshot.fleets[pool].group.id]

    def _is_as_planned(self, name: str) -> bool:
        """Our reason would overwrite that of an operator who has drained the node since the snapshot.

        Slurm has no conditional update, so each write gets a read of its own, right before it.
        """
        then, now = self.snapshot.cluster.nodes[name], self.slurm.nodes().get(name)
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
