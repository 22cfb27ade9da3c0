"""Where each instance of the group stands."""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import NamedTuple

from ..cloud.model import Instance, Server
from ..slurm import reasons
from ..slurm.model import Node
from ..state import GroupMemory, Usage
from . import marks, matching, ownership
from .marks import Hold
from .rules import Pool, Rules
from .snapshot import Snapshot

# The list may go on showing an instance as in service just after its removal was accepted.
_LIST_LAG_SECONDS = 30
_MOST_DRAINS = 3  # a health check that drains and resumes a node by turns would never let its time run out
GONE = "its server is gone"
_CLAIMED = "it has no node here, and another scaler or a person has protected it"
_ASKED_FOR = "`scaler remove` asked for it"


class Standing(Enum):
    BOOTING = "booting"
    BUSY = "busy"
    IDLE = "idle"
    DRAINED = "drained"  # by us, for being idle
    AILING = "ailing"
    FAULTY = "faulty"  # ailing or booting for too long
    CONDEMNED = "condemned"  # marked for removal, which the cloud has yet to accept
    LEAVING = "leaving"
    LEFT_ALONE = "left alone"


HEALTHY = (Standing.BUSY, Standing.IDLE, Standing.DRAINED)


class Kept(Enum):
    """Why a server stays without a job. The values are a metric's labels."""

    DRAIN = "drained"  # by an operator
    RESERVATION = "reserved"
    STANDBY = "standby"
    PAUSE = "paused"
    FOREIGN = "foreign"  # nothing shows that it is this cluster's
    UNKNOWN = "unknown"  # nothing shows that it has no job
    COMPLETING = "completing"  # its job has ended, and Slurm does not finish with it
    ORPHANED = "orphaned"  # it is in no group that the scaler serves
    SLOW_POLICY = "slow-policy"  # a job keeps it while the group's policy adds the rest
    NOT_REMOVED = "not-removed"  # it should have gone


class Member(NamedTuple):
    instance: Instance
    node: Node | None
    standing: Standing
    detail: str = ""
    troubled: bool = False
    never_worked: bool = False  # it is in trouble, and has finished no job
    looks_dead: bool = False  # it gives no sign of life, and its server is still there
    kept: Kept | None = None  # of one that is left alone, unless it is not meant to come and go at all

    @property
    def id(self) -> str:
        return self.instance.id or ""

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.instance.name

    @property
    def in_service(self) -> bool:
        return bool(self.id) and self.instance.life_cycle == "INSERVICE"


def drained_by_operator(node: Node, rules: Rules) -> bool:
    if not node.drained or "INVALID_REG" in node.state or marks.hold_on(node):
        return False
    return not node.reason.startswith(rules.health_check_reasons) and not reasons.set_by_slurm(node.reason)


def is_unused_too_long(usage: Usage | None, now: float, longest: float) -> bool:
    return usage is not None and usage.unused_since is not None and now - usage.unused_since >= longest


def assess(snapshot: Snapshot, rules: Rules, pool: Pool, memory: GroupMemory) -> list[Member]:
    assessor, instances = _Assessor(snapshot, rules, pool, memory), snapshot.fleets[pool.name].instances
    return [assessor.assess(instance, snapshot.node_of.get(instance.key)) for instance in instances]


class _Assessor:
    def __init__(self, snapshot: Snapshot, rules: Rules, pool: Pool, memory: GroupMemory) -> None:
        self._snapshot = snapshot
        self._cluster = snapshot.cluster
        self._rules = rules
        self._pool = pool
        self._memory = memory
        self._stable_names = matching.plain_names(rules.stable_nodes)
        self._group_serves_us = ownership.serves_this_cluster(snapshot, snapshot.fleets[pool.name], memory)

    @cached_property
    def _unexplained(self) -> list[Node]:
        occupied = self._cluster.occupied
        nodes = self._snapshot.unmatched
        return [node for node in nodes if node.name in occupied or node.unreadable or (node.up and not node.dynamic)]

    def assess(self, instance: Instance, node: Node | None) -> Member:
        if instance.unreadable:
            detail = f"its row in the group's list was not understood: {instance.unreadable}"
            return Member(instance, node, Standing.LEFT_ALONE, detail, kept=Kept.UNKNOWN)
        if self._is_leaving(instance):
            return Member(instance, node, Standing.LEAVING)
        if node and node.dynamic and not ownership.has_joined(self._snapshot, instance, self._memory):
            return Member(instance, None, Standing.LEFT_ALONE, _CLAIMED, kept=Kept.FOREIGN)
        if node and not self._group_serves_us and not instance.added_by_hand:  # a static node merely has its address
            return self._unregistered(instance)
        if why := self._why_not_elastic(instance, node):
            return Member(instance, node, Standing.LEFT_ALONE, why)
        if hold := self._hold(instance, node):
            return Member(instance, node, Standing.LEFT_ALONE, hold[1], kept=hold[0])
        return self._registered(instance, node) if node else self._unregistered(instance)

    def _is_leaving(self, instance: Instance) -> bool:
        removed_at = self._memory.removed_at.get(instance.id or "")
        just_removed = removed_at is not None and 0 <= self._snapshot.steady - removed_at < _LIST_LAG_SECONDS
        return just_removed or instance.life_cycle.startswith("REMOVING")

    def _why_not_elastic(self, instance: Instance, node: Node | None) -> str | None:
        server = self._snapshot.servers.get(instance.id or "")
        if instance.added_by_hand:
            return "it was added to the group by hand"
        if self._stable_names and self._is_stable(instance, server, node):
            return "it is a stable node"
        if server and server.prepaid:
            return "it is prepaid"
        if node and not node.dynamic and not node.unreadable:
            return "its node is defined in slurm.conf"
        return None

    def _hold(self, instance: Instance, node: Node | None) -> tuple[Kept, str] | None:
        if "STANDBY" in instance.life_cycle:
            return Kept.STANDBY, "it was put on standby"
        if not node:
            return None
        if node.unreadable:
            return Kept.UNKNOWN, "Slurm's record of its node was not understood"
        if node.name in self._cluster.reserved:
            return Kept.RESERVATION, "it is in a reservation"
        if drained_by_operator(node, self._rules) and instance.id not in self._snapshot.orders.remove:
            return Kept.DRAIN, f"an operator drained it ({node.reason})"
        return None

    def _is_stable(self, instance: Instance, server: Server | None, node: Node | None) -> bool:
        by_node = node is not None and node.name in self._rules.stable_nodes
        return by_node or not self._stable_names.isdisjoint(matching.names_of(instance, server))

    def _unregistered(self, instance: Instance) -> Member:
        def left_alone(kept: Kept, detail: str) -> Member:
            return Member(instance, None, Standing.LEFT_ALONE, detail, troubled=True, kept=kept)

        is_ours = ownership.is_ours(instance, self._memory, self._group_serves_us)
        if ownership.is_claimed_elsewhere(instance, self._memory):
            return left_alone(Kept.FOREIGN, _CLAIMED)
        if is_ours and instance.life_cycle == "INSERVICE" and self._snapshot.is_gone(instance.id):
            return Member(instance, None, Standing.FAULTY, GONE)  # a spot server may go at any time
        asked_for = is_ours and instance.id in self._snapshot.orders.remove
        if not asked_for and not self._overdue(instance):
            return Member(instance, None, Standing.BOOTING, troubled=True)
        if not is_ours:
            return left_alone(Kept.FOREIGN, "it has no node here, and may have joined another cluster")
        if instance.id not in self._snapshot.servers:
            return left_alone(Kept.UNKNOWN, "it has no node, and ECS says nothing of it")
        if suspect := next((node for node in self._unexplained if matching.may_be(node, instance)), None):
            return left_alone(Kept.UNKNOWN, f"it has no node of its name or address, but may be {suspect.name}")
        if asked_for:
            return Member(instance, None, Standing.CONDEMNED, _ASKED_FOR, troubled=True)
        if instance.id in self._memory.registered:
            looks_dead = not self._is_unused_too_long(instance)
            detail = "its node has vanished from Slurm"
            return Member(instance, None, Standing.FAULTY, detail, troubled=True, looks_dead=looks_dead)
        detail = f"it did not register in {self._rules.register_timeout / 60:g} minutes (does its image run slurmd -Z?)"
        return Member(instance, None, Standing.FAULTY, detail, troubled=True, never_worked=True)

    def _registered(self, instance: Instance, node: Node) -> Member:
        hold, held_instance = marks.hold_on(node) or (None, None)
        if self._snapshot.is_gone(instance.id):
            return Member(instance, node, Standing.FAULTY, GONE)
        if instance.id in self._snapshot.orders.remove:
            return Member(instance, node, Standing.CONDEMNED, _ASKED_FOR)
        if hold is Hold.REMOVING and held_instance == instance.id:
            return Member(instance, node, Standing.CONDEMNED, "its removal had been decided")
        if "INVALID_REG" in node.state or self._pool.partition not in node.partitions:
            # Counted as booting, or a wrong image would be bought again and again up to the maximum.
            fault = node.reason if "INVALID_REG" in node.state else f"not in partition {self._pool.partition}"
            standing = Standing.FAULTY if self._overdue(instance) else Standing.BOOTING
            return Member(
                instance, node, standing, f"it registered wrongly ({fault})", troubled=True, never_worked=True
            )
        if hold is not None and (node.up or held_instance != instance.id or hold is Hold.LOST):
            return Member(instance, node, Standing.DRAINED)
        usage = self._memory.usage.get(instance.key)
        if usage and usage.drains >= _MOST_DRAINS:
            detail = f"its node was drained {usage.drains} times with no job in between"
            return Member(instance, node, Standing.FAULTY, detail, never_worked=not usage.proven)
        if not node.up or node.drained:
            return self._failing(instance, node)
        return Member(instance, node, Standing.BUSY if node.name in self._cluster.occupied else Standing.IDLE)

    def _failing(self, instance: Instance, node: Node) -> Member:
        """Its node is down, or was drained by Slurm or by a health check."""
        too_long, usage = self._is_unused_too_long(instance), self._memory.usage.get(instance.key)
        overdue = too_long or self._troubled_for(instance) >= self._rules.down_timeout
        never_worked = not (usage.proven if usage else instance.id in self._memory.registered)
        if node.up and self._snapshot.is_working(node.name):
            never_worked = False  # its job may yet go well
        state = "down" if node.down else "drained" if node.drained else "unusable"
        detail = f"its node {'stays' if overdue else 'is'} {state} ({node.reason or 'not responding'})"
        if never_worked and "NOT_RESPONDING" in node.state:
            detail += "; check that slurmctld can reach slurmd's port, 6818 by default"
        standing = Standing.FAULTY if overdue else Standing.AILING
        return Member(instance, node, standing, detail, True, never_worked, looks_dead=not node.up and not too_long)

    def _is_unused_too_long(self, instance: Instance) -> bool:
        usage = self._memory.usage.get(instance.key)
        return is_unused_too_long(usage, self._snapshot.steady, self._rules.longest_unused(self._pool))

    def _overdue(self, instance: Instance) -> bool:
        return self._troubled_for(instance) >= self._rules.register_timeout

    def _troubled_for(self, instance: Instance) -> float:
        now = self._snapshot.steady
        return now - self._memory.troubled_since.get(instance.id or "", now)
