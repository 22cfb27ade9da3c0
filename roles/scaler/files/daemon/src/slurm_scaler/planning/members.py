"""Where each instance of the group stands."""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import NamedTuple

from ..cloud.model import Instance, Server
from ..slurm.model import Node
from ..state import GroupMemory
from . import marks, matching
from .marks import Hold
from .rules import Pool, Rules
from .snapshot import Snapshot

# Slurm drains a node by itself for these. Any other reason is an operator's, and is respected.
_SLURMS_OWN_REASONS = (
    "Low RealMemory",
    "Low CPUs",
    "Low TmpDisk",
    "Low socket*core",
    "Kill task failed",
    "Prolog error",
    "Epilog error",
    "Duplicate jobid",
    "Job env setup error",
    "batch job complete failure",
    "SlurmdSpoolDir is full",
)
# The list may go on showing an instance as in service just after its removal was accepted.
_LIST_LAG_SECONDS = 30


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


class Member(NamedTuple):
    instance: Instance
    node: Node | None
    standing: Standing
    detail: str = ""
    troubled: bool = False
    never_worked: bool = False
    looks_dead: bool = False  # it worked, and its server is still there

    @property
    def id(self) -> str:
        return self.instance.id or ""

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.instance.name

    @property
    def in_service(self) -> bool:
        return bool(self.id) and self.instance.life_cycle == "INSERVICE"


def drained_by_operator(node: Node) -> bool:
    by_slurm = node.reason.startswith(_SLURMS_OWN_REASONS) or (
        "INVALID_REG" in node.state and node.reason.startswith(("gres/", "Failed to", "Config"))
    )
    return node.drained and not by_slurm and marks.hold_on(node) is None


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

    @cached_property
    def _unexplained(self) -> list[Node]:
        occupied = self._cluster.occupied
        return [node for node in self._snapshot.unmatched if node.name in occupied or (node.up and not node.dynamic)]

    def assess(self, instance: Instance, node: Node | None) -> Member:
        if self._is_leaving(instance):
            return Member(instance, node, Standing.LEAVING)
        if why := self._why_left_alone(instance, node):
            return Member(instance, node, Standing.LEFT_ALONE, why)
        return self._registered(instance, node) if node else self._unregistered(instance)

    def _is_leaving(self, instance: Instance) -> bool:
        removed_at = self._memory.removed_at.get(instance.id or "")
        just_removed = removed_at is not None and 0 <= self._snapshot.now - removed_at < _LIST_LAG_SECONDS
        return just_removed or instance.life_cycle.startswith("REMOVING")

    def _why_left_alone(self, instance: Instance, node: Node | None) -> str | None:
        server = self._snapshot.servers.get(instance.id or "")
        if instance.added_by_hand:
            return "it was added to the group by hand"
        if self._stable_names and self._is_stable(instance, server, node):
            return "it is a stable node"
        if "STANDBY" in instance.life_cycle:
            return "it was put on standby"
        if server and server.prepaid:
            return "it is prepaid"
        if node and not node.dynamic:
            return "its node is defined in slurm.conf"
        if node and drained_by_operator(node):
            return f"an operator drained it ({node.reason})"
        if node and node.name in self._cluster.reserved:
            return "it is in a reservation"
        return None

    def _is_stable(self, instance: Instance, server: Server | None, node: Node | None) -> bool:
        by_node = node is not None and node.name in self._rules.stable_nodes
        return by_node or not self._stable_names.isdisjoint(matching.names_of(instance, server))

    def _unregistered(self, instance: Instance) -> Member:
        if instance.life_cycle == "INSERVICE" and self._snapshot.is_gone(instance.id):
            return Member(instance, None, Standing.FAULTY, "its server is gone")  # a spot server may go at any time
        if not self._overdue(instance):
            return Member(instance, None, Standing.BOOTING, troubled=True)
        if instance.id not in self._snapshot.servers:
            return Member(instance, None, Standing.LEFT_ALONE, "it has no node, and ECS says nothing of it", True)
        suspect = next((node for node in self._unexplained if matching.may_be(node, instance)), None)
        if suspect:
            detail = f"it has no node of its name or address, but may be {suspect.name}, which came up after it"
            return Member(instance, None, Standing.LEFT_ALONE, detail, troubled=True)
        if instance.id in self._memory.registered:
            return Member(instance, None, Standing.FAULTY, "its node has vanished from Slurm", True, looks_dead=True)
        detail = f"it did not register in {self._rules.register_timeout / 60:g} minutes; does its image run slurmd -Z?"
        return Member(instance, None, Standing.FAULTY, detail, troubled=True, never_worked=True)

    def _registered(self, instance: Instance, node: Node) -> Member:
        hold, held_instance = marks.hold_on(node) or (None, None)
        if self._snapshot.is_gone(instance.id):
            return Member(instance, node, Standing.FAULTY, "its server is gone")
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
        if not node.up or node.drained:
            overdue = self._troubled_for(instance) >= self._rules.down_timeout
            detail = f"its node {'stays' if overdue else 'is'} {'down' if node.down else 'unusable'}"
            standing = Standing.FAULTY if overdue else Standing.AILING
            return Member(
                instance,
                node,
                standing,
                f"{detail} ({node.reason or 'not responding'})",
                troubled=True,
                looks_dead=True,
            )
        return Member(instance, node, Standing.BUSY if node.name in self._cluster.occupied else Standing.IDLE)

    def _overdue(self, instance: Instance) -> bool:
        """By the cloud's timestamp and by our own count, so that neither clock can condemn a booting server alone."""
        age = self._snapshot.now - (instance.joined_at or 0)
        return min(age, self._troubled_for(instance)) >= self._rules.register_timeout

    def _troubled_for(self, instance: Instance) -> float:
        now = self._snapshot.now
        return now - self._memory.troubled_since.get(instance.id or "", now)
