"""What one snapshot means for one pool: where each member stands, whether it may grow, and what to remember."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from ..demand.supply import Supply
from ..slurm import gres
from ..state import GroupMemory, Memory
from . import brakes, members, ownership, shape, usage
from .brakes import Cause, Stop
from .members import HEALTHY, Kept, Member, Standing
from .rules import Pool, Rules
from .snapshot import Snapshot

_RETRY_REFUSED_REMOVAL_SECONDS = 300


class Situation:
    def __init__(self, snapshot: Snapshot, rules: Rules, pool: Pool, remembered: Memory, room_in_slurm: int) -> None:
        self.snapshot, self.rules, self.pool = snapshot, rules, pool
        self.fleet = snapshot.fleets[pool.name]
        self.cluster, self.group, self.now = snapshot.cluster, self.fleet.group, snapshot.steady
        memory = remembered.of(self.group.id)

        self.members = members.assess(snapshot, rules, pool, memory)
        self._by_standing: dict[Standing, list[Member]] = defaultdict(list)
        for member in self.members:
            self._by_standing[member.standing].append(member)
        self.staying = [member for member in self.members if member.standing is not Standing.LEAVING]
        self.doomed = self.having(Standing.FAULTY, Standing.CONDEMNED)
        self.memory = self._updated(memory, remembered.looked_at or 0)

        self.joining_features = snapshot.partition_features[pool.partition]
        self.shape = self.memory.shape or shape.expected(pool, self.fleet.flavor, self.joining_features)
        self.maximum = max(min(self.group.maximum, room_in_slurm), 0)
        self.foreign = [member for member in self.having(Standing.LEFT_ALONE) if member.kept is Kept.FOREIGN]
        self.stop = self._stop()
        self.brake = self.stop.text if self.stop else None
        self.held_out = sum(map(self._is_held_out, self.having(Standing.LEFT_ALONE)))

    def having(self, *standings: Standing) -> list[Member]:
        return [member for standing in standings for member in self._by_standing[standing]]

    def idle_for(self, member: Member) -> float:
        record = self.memory.usage.get(member.id)
        return max(self.now - record.idle_since, 0) if record and record.idle_since is not None else 0

    def is_unused_too_long(self, member: Member) -> bool:
        """No waiting job keeps it any longer."""
        longest = self.rules.longest_unused(self.pool)
        too_long = members.is_unused_too_long(self.memory.usage.get(member.id), self.now, longest)
        return too_long and not self.policy_is_adding_nodes

    @cached_property
    def policy_is_adding_nodes(self) -> bool:
        """One that adds a node at a time can take hours to gather a wide job's. The group's maximum ends that."""
        if not self.grows_by_policy or (len(self.staying) >= self.maximum and not self.having(Standing.BOOTING)):
            return False
        newest = max((each.seen_at for each in self.memory.usage.values()), default=0)
        return self.now - newest < self.rules.longest_unused(self.pool)

    @property
    def is_foreign(self) -> bool:
        """The group seems to be another cluster's, and is not touched."""
        return bool(self.foreign) and not self.memory.serves_this_cluster

    def is_outdated(self, member: Member) -> bool:
        """It was launched from another image or flavour than the group would launch now."""
        current = self.group.configuration_id
        return bool(current) and member.instance.configuration_id not in ("", current)

    @property
    def cancelling(self) -> bool:
        return not self.group.enabled and self.memory.brakes.group_paused_at is not None

    @property
    def grows_by_policy(self) -> bool:
        """Only one side may grow a group, so any enabled policy takes that from us."""
        return self.rules.grows_by_metric or bool(self.fleet.policies)

    @property
    def supply(self) -> Supply:
        return Supply(
            self.pool.partition,
            self.shape,
            self.pool.name,
            self.pool.price,
            elastic=frozenset(member.node.name for member in self.members if member.node),
            resumable=frozenset(m.name for m in self.having(Standing.DRAINED) if not self.is_unused_too_long(m)),
            booting=len(self.having(Standing.BOOTING)),
            maximum=max(self.maximum - self.held_out, 0),
            for_sale=self.maximum - len(self.staying) + sum(map(self._makes_room_soon, self.doomed)),
            braked=bool(self.brake),
            doubtful=bool(self.memory.brakes.shortages),
        )

    def _makes_room_soon(self, doomed: Member) -> bool:
        slow = doomed.looks_dead or doomed.id in self.memory.removal_refused_at or doomed.name in self.cluster.occupied
        return not slow and self.group.minimum < self.group.maximum

    @property
    def lacking(self) -> list[str]:
        """The features and GRES that the config declares, and the nodes have registered without."""
        short = (wanted for wanted in self.pool.gres if gres.amount(self.shape.gres, wanted) < wanted.count)
        return [*sorted(self.pool.features - self.shape.features), *map(str, short)]

    @property
    def unusable(self) -> int:
        """Servers that take a place in the group, and neither run a job nor can take one."""
        out_of_service = [m for m in self.having(Standing.LEFT_ALONE) if self._is_held_out(m)]
        out_of_service += [m for m in self.having(Standing.AILING, Standing.FAULTY) if m.detail != members.GONE]
        out_of_service += filter(self.is_unused_too_long, self.having(Standing.BUSY))
        return sum(not (m.node and m.node.up and self.snapshot.is_working(m.name)) for m in out_of_service)

    def _stop(self) -> Stop | None:
        """Why nothing may be bought now."""
        group, memory = self.group, self.memory
        if self.snapshot.orders.paused == "everything":
            return Stop(Cause.PAUSED, "the scaler is paused")
        if self.is_foreign:
            text = (
                f"no server of the group has joined this cluster, so {self.foreign[0].name} may be another cluster's. "
                "Check the group's ID. If it is right, fix the image, and delete that server in the console"
            )
            return Stop(Cause.FOREIGN_GROUP, text)
        stop = brakes.why_no_growth(memory.brakes, self.now)
        if stop := stop or brakes.why_wait_for_new_nodes(memory.brakes, self.members, self.rules.boot_failure_limit):
            return stop
        if not group.enabled and not self.cancelling:
            text = f"the group is {group.status}, so it neither grows nor shrinks; enable it in the console"
            return Stop(Cause.GROUP_DISABLED, f"{text}. It says: {group.detail}" if group.detail else text)
        if self.joining_features is None:
            text = f"partition {self.pool.partition} takes in no new node; `scaler preflight` says what to change"
            return Stop(Cause.PARTITION, text)
        if self.fleet.policies and not self.rules.grows_by_metric:
            names = ", ".join(self.fleet.policies)
            text = f"the group has a policy of its own ({names}); disable it, or set as.scale-out to metric"
            return Stop(Cause.POLICY, text)
        if self.fleet.policies == () and self.rules.grows_by_metric:
            return Stop(Cause.POLICY, "as.scale-out is metric, and the group has no enabled policy to grow it")
        return None

    def _is_held_out(self, member: Member) -> bool:
        """It takes a place in the group, and no job, for as long as someone else decides."""
        node = member.node
        return node is None or not node.up or node.drained or node.name in self.cluster.reserved_now

    def _updated(self, memory: GroupMemory, last_look: float) -> GroupMemory:
        listed = {member.id for member in self.members}
        configuration_id = self.group.configuration_id
        working = self.having(*HEALTHY)
        registered = shape.least_of(
            [member.node for member in working if member.node and member.instance.configuration_id == configuration_id]
        )
        # Declaring other features or GRES says that the nodes have changed, as a new configuration does.
        origin = " ".join([configuration_id, *sorted(self.pool.features), *map(str, self.pool.gres)])
        resumed = self.snapshot.orders.resumed_at != memory.brakes.lifted_at
        forgotten = resumed and shape.is_far_below(memory.shape, self.fleet.flavor)
        is_gone = self.snapshot.is_gone
        known = sum(member.id in memory.usage for member in self.staying)
        # What refills the minimum is asked for too, but not what was there before our first look.
        ordered = max(memory.ordered, self.group.minimum - known if memory.shape_origin else 0)
        usages = usage.updated(memory, self.members, self.snapshot, last_look, ordered)
        arrived = len(usages.keys() - memory.usage.keys())
        unlisted = self.group.desired - sum(bool(member.id) for member in self.staying)
        limit = self.rules.boot_failure_limit
        changes = {
            "serves_this_cluster": ownership.serves_this_cluster(self.snapshot, self.fleet, memory),
            "used_by_others": ownership.is_used_by_others(self.fleet, memory, usages),
            "ordered": max(min(memory.ordered - arrived, unlisted), 0),
            "usage": usages,
            "shape": registered or (memory.shape if memory.shape_origin == origin and not forgotten else None),
            "shape_origin": origin,
            "protected": memory.protected & listed,
            "registered": (memory.registered & listed) | {member.id for member in working if member.id},
            "troubled_since": {
                member.id: min(memory.troubled_since.get(member.id, self.now), self.now)
                for member in self.members
                if member.troubled and member.id
            },
            "removed_at": {key: at for key, at in memory.removed_at.items() if key in listed or not is_gone(key)},
            "removal_refused_at": {
                key: at
                for key, at in memory.removal_refused_at.items()
                if abs(self.now - at) < _RETRY_REFUSED_REMOVAL_SECONDS
            },
            "brakes": brakes.updated(memory.brakes, self.snapshot, self.fleet, self.members, usages, limit),
        }
        return memory.model_copy(update=changes)
