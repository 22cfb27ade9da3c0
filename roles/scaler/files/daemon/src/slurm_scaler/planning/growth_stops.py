"""Why a pool may launch no server now."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from . import launches
from .members import Member, UnusedCause
from .rules import PoolRules, Rules
from .saved_state import GroupState, LaunchHistory
from .snapshot import Snapshot


class StopCause(Enum):
    """What can stop a pool from growing. The values are a metric's labels."""

    PAUSED = "paused"
    PROTECTED = "protected"
    FAILING_NODES = "failing-nodes"
    SHORTAGE = "shortage"
    GROUP_BUSY = "group-busy"
    GROUP_DISABLED = "group-disabled"
    FOREIGN_GROUP = "foreign-group"
    UNREADABLE_GROUP = "unreadable-group"
    PARTITION = "partition"
    POLICY = "policy"
    STANDING_BY = "standing-by"
    MAX_NODE_COUNT = "max-node-count"
    UNUSABLE_SERVERS = "unusable-servers"


class GrowthStop(NamedTuple):
    cause: StopCause
    text: str


def find(
    snapshot: Snapshot, rules: Rules, pool: PoolRules, saved: GroupState, members: Sequence[Member]
) -> GrowthStop | None:
    fleet = snapshot.fleets[pool.name]
    group = fleet.group
    if snapshot.controls.everything_paused:
        return GrowthStop(StopCause.PAUSED, "the scaler is paused")
    if foreign := foreign_member(saved, members):
        text = (
            f"no server of the group has joined this cluster, so {foreign.name} may be another cluster's. "
            "Check the group's ID. If it is right, fix the image, and delete that server in the console"
        )
        return GrowthStop(StopCause.FOREIGN_GROUP, text)
    if stop := after_failed_launches(saved.launches, snapshot.steady):
        return stop
    if last := launches.failing_new_node(saved.launches, members, rules.boot_failure_limit):
        return GrowthStop(
            StopCause.FAILING_NODES, f"new nodes fail before they finish a job; of {last.name}, {last.detail}"
        )
    if not group.enabled and saved.launches.group_paused_at is None:
        text = f"the group is {group.status}, so it neither grows nor shrinks; enable it in the console"
        return GrowthStop(StopCause.GROUP_DISABLED, f"{text}. It says: {group.detail}" if group.detail else text)
    if snapshot.partition_features[pool.partition] is None:
        text = f"partition {pool.partition} takes in no new node; `scaler preflight` says what to change"
        return GrowthStop(StopCause.PARTITION, text)
    if fleet.policies and not rules.grows_by_metric:
        names = ", ".join(fleet.policies)
        text = f"the group has a policy of its own ({names}); disable it, or set as.scale-out to metric"
        return GrowthStop(StopCause.POLICY, text)
    if fleet.policies == () and rules.grows_by_metric:
        return GrowthStop(StopCause.POLICY, "as.scale-out is metric, and the group has no enabled policy to grow it")
    return None


def foreign_member(saved: GroupState, members: Sequence[Member]) -> Member | None:
    """A server that suggests that the whole group is another cluster's."""
    if saved.serves_this_cluster:
        return None
    return next((member for member in members if member.unused_cause is UnusedCause.FOREIGN), None)


def for_stuck_activity(history: LaunchHistory, now: float) -> GrowthStop | None:
    if history.scaling_since is None or now - history.scaling_since < launches.STUCK_SECONDS:
        return None
    return GrowthStop(StopCause.GROUP_BUSY, "the group's present activity does not end; look at it in the console")


def after_failed_launches(history: LaunchHistory, now: float) -> GrowthStop | None:
    if history.protected_because:
        because = history.protected_because
        return GrowthStop(StopCause.PROTECTED, f"protected mode, because {because}. Fix that, then run `scaler resume`")
    if launches.backoff_left(history, now):
        return GrowthStop(
            StopCause.SHORTAGE, f"backing off, because the cloud could not launch: {history.shortage_cause}"
        )
    return None
