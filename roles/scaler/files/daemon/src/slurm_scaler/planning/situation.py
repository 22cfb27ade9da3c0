"""What one snapshot means: where each member stands, what the queue needs, and what to remember."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ..demand.estimate import Demand, Supply, estimate
from ..slurm.model import Cluster
from ..state import Memory
from . import brakes, marks, members, outsiders, placeholders, shape, stalls
from .members import Member, Standing
from .snapshot import Pool, Snapshot

_RETRY_REFUSED_REMOVAL_SECONDS = 300


class Situation:
    def __init__(self, snapshot: Snapshot, pool: Pool, memory: Memory) -> None:
        self.snapshot, self.pool = snapshot, pool
        self.cluster, self.group, self.now = snapshot.cluster, snapshot.fleet.group, snapshot.now

        if snapshot.orders.resumed_at != memory.brakes.lifted_at:
            memory = memory.model_copy(update={"stalls": {}})

        self.members = members.assess(snapshot, pool, memory)
        self._by_standing: dict[Standing, list[Member]] = defaultdict(list)
        for member in self.members:
            self._by_standing[member.standing].append(member)
        self.staying = [member for member in self.members if member.standing is not Standing.LEAVING]
        self.doomed = self.having(Standing.FAULTY, Standing.CONDEMNED)
        self.outsiders = outsiders.find(snapshot, pool, self.members)
        self.memory = self._updated(memory)

        self.shape = self.memory.shape or shape.expected(pool, snapshot.fleet.flavor, snapshot.partition_features)
        registered = frozenset(member.node.name for member in self.members if member.node)
        self.other_nodes = placeholders.count_other_nodes(self.cluster, registered)
        self.maximum = max(min(self.group.maximum, (self.cluster.config.max_node_count - self.other_nodes) // 2), 0)
        self.brake = self._brake()

        held_out = sum(map(self._is_held_out, self.having(Standing.LEFT_ALONE)))
        supply = Supply(
            pool.partition,
            self.shape,
            elastic=registered,
            resumable=frozenset(member.name for member in self.having(Standing.DRAINED)),
            booting=len(self.having(Standing.BOOTING)),
            maximum=max(self.maximum - held_out, 0),
            shelved=stalls.shelved(memory.stalls, self.now),
        )
        self.demand = reachable = estimate(self.cluster, supply, pool.job_wait_time, self.now)
        if self.brake and self.demand.nodes_needed and self.having(Standing.IDLE, Standing.DRAINED):
            # While nothing can be bought, a job keeps no idle node for the others that it will not get.
            present = len(self.staying) - len(self.doomed) - held_out
            reachable = estimate(self.cluster, replace(supply, maximum=present), pool.job_wait_time, self.now)
        self.awaited = reachable.nodes_awaited
        ready = reachable.ready if snapshot.orders.paused != "everything" else frozenset()
        self.memory.stalls = stalls.updated(memory.stalls, self.cluster.waiting, ready, pool.start_timeout, self.now)

    def having(self, *standings: Standing) -> list[Member]:
        return [member for standing in standings for member in self._by_standing[standing]]

    def idle_for(self, member: Member) -> float:
        times = (member.node.last_busy_at, member.node.started_at) if member.node else ()
        return self.now - (next(filter(None, times), None) or self.now)

    @property
    def plausible(self) -> bool:
        return not self.pool.stable_nodes or not self.cluster.nodes.keys().isdisjoint(self.pool.stable_nodes)

    @property
    def cancelling(self) -> bool:
        return not self.group.enabled and self.memory.brakes.group_paused_at is not None

    def _brake(self) -> str | None:
        """Why nothing may be bought now."""
        if self.snapshot.orders.paused == "everything":
            return "the scaler is paused"
        if why := brakes.why_no_growth(self.memory.brakes, self.now):
            return why
        if not self.group.enabled and not self.cancelling:
            return f"the group is {self.group.status}, so it neither grows nor shrinks. {self.group.detail}".strip()
        if self.snapshot.partition_features is None:
            return f"partition {self.pool.partition} takes in no new node; `scaler preflight` has the mend"
        return None

    def _is_held_out(self, member: Member) -> bool:
        """It takes a place in the group, and no job, for as long as someone else decides."""
        node = member.node
        return node is None or not node.up or node.drained or node.name in self.cluster.reserved_now

    def _updated(self, memory: Memory) -> Memory:
        listed = {member.id for member in self.members}
        fleet, configuration_id = self.snapshot.fleet, self.group.configuration_id
        working = self.having(Standing.BUSY, Standing.IDLE, Standing.DRAINED)
        registered = shape.least_of(
            [member.node for member in working if member.node and member.instance.configuration_id == configuration_id]
        )
        # Declaring other features says that the nodes have changed, as a new configuration does.
        origin = " ".join([configuration_id, *sorted(self.pool.features)])
        changes = {
            "shape": registered or (memory.shape if memory.shape_origin == origin else None),
            "shape_origin": origin,
            "protected": memory.protected & listed,
            "registered": (memory.registered & listed) | {member.id for member in working if member.id},
            "troubled_since": {
                member.id: min(memory.troubled_since.get(member.id, self.now), self.now)
                for member in self.members
                if member.troubled and member.id
            },
            "removed_at": {key: at for key, at in memory.removed_at.items() if key in listed or not fleet.is_gone(key)},
            "removal_refused_at": {
                key: at
                for key, at in memory.removal_refused_at.items()
                if abs(self.now - at) < _RETRY_REFUSED_REMOVAL_SECONDS
            },
            "brakes": brakes.updated(memory.brakes, self.snapshot, self.pool, self.members),
        }
        return memory.model_copy(update=changes)


def demand_from_slurm(
    cluster: Cluster, pool: Pool, partition_features: frozenset[str] | None, memory: Memory, now: float
) -> Demand:
    """Demand without a look at the cloud. Booting nodes are unknown, and placeholders tell the maximum."""
    slots = placeholders.in_cluster(cluster)
    elastic = [
        node
        for node in cluster.nodes.values()
        if node.dynamic and node.up and pool.partition in node.partitions and node.name not in pool.stable_nodes
    ]
    labelled = [node for node in elastic if marks.instance_of(node)]
    registered = labelled if slots else elastic
    supply = Supply(
        pool.partition,
        shape.least_of(registered or slots) or shape.expected(pool, None, partition_features),
        elastic=frozenset(node.name for node in registered),
        resumable=frozenset(node.name for node in labelled if (marks.hold_on(node) or [None])[0] is marks.Hold.IDLE),
        maximum=len(slots) or None,
        shelved=stalls.shelved(memory.stalls, now),
    )
    return estimate(cluster, supply, pool.job_wait_time, now)
