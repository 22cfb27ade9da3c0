"""What a round can do, as data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from .. import hostlist
from ..slurm.model import Shape


class Duty(Enum):
    """The six duties, by the `task` setting that limits how often each acts."""

    AUDIT = "health_audit_period"
    REPORT = "metric_report_period"
    DISCOVER = "discover_instance_period"
    FIND_IDLE = "scale_in_period"
    DELETE = "delete_instance_period"
    COMPARE = "diff_instance_and_node_period"


@dataclass(frozen=True)
class Action:
    reason: str

    @property
    def duties(self) -> frozenset[Duty]:
        """Empty for what must not wait, such as growth."""
        return frozenset()

    @property
    def kind(self) -> Kind:
        return (type(self), "")


Kind = tuple[type[Action], str]  # periods and locks hold for each pool by itself


@dataclass(frozen=True)
class GroupAction(Action):
    pool: str

    @property
    def kind(self) -> Kind:
        return (type(self), self.pool)

    @property
    def group(self) -> str:
        return f"pool {self.pool}" if self.pool else "the group"


@dataclass(frozen=True)
class CreatePlaceholders(Action):
    names: tuple[str, ...]
    shape: Shape

    def __str__(self) -> str:
        return f"create placeholders {hostlist.fold(self.names)}"


@dataclass(frozen=True)
class DeletePlaceholders(Action):
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"delete placeholders {hostlist.fold(self.names)}"


@dataclass(frozen=True)
class ResetPlaceholders(Action):
    names: tuple[str, ...]
    duties = frozenset([Duty.AUDIT])

    def __str__(self) -> str:
        return f"set placeholders {hostlist.fold(self.names)} back to FUTURE"


@dataclass(frozen=True)
class RenewLease(Action):
    """Any change to a node also makes Slurm schedule at once, which a node's joining does not."""

    placeholder: str
    text: str

    def __str__(self) -> str:
        return f"touch {self.placeholder}"


@dataclass(frozen=True)
class Label(Action):
    node: str
    instance_id: str
    duties = frozenset([Duty.DISCOVER])

    def __str__(self) -> str:
        return f"label {self.node} as instance {self.instance_id}"


@dataclass(frozen=True)
class SetWeight(Action):
    names: tuple[str, ...]
    weight: int

    def __str__(self) -> str:
        return f"set the weight of {hostlist.fold(self.names)} to {self.weight}"


@dataclass(frozen=True)
class Protect(GroupAction):
    instance_ids: tuple[str, ...]
    duties = frozenset([Duty.DISCOVER])

    def __str__(self) -> str:
        return f"protect {', '.join(self.instance_ids)}"


@dataclass(frozen=True)
class SetDesired(GroupAction):
    before: int
    number: int

    def __str__(self) -> str:
        return f"{'raise' if self.number > self.before else 'lower'} {self.group} from {self.before} to {self.number}"


@dataclass(frozen=True)
class SetEnabled(GroupAction):
    enabled: bool

    def __str__(self) -> str:
        return f"{'enable' if self.enabled else 'pause'} {self.group}"


@dataclass(frozen=True)
class Fence(Action):
    node: str
    instance_id: str

    def __str__(self) -> str:
        return f"drain {self.node}"


@dataclass(frozen=True)
class Drain(Action):
    node: str
    instance_id: str
    duties = frozenset([Duty.FIND_IDLE])

    def __str__(self) -> str:
        return f"drain {self.node}"


@dataclass(frozen=True)
class Resume(Action):
    node: str

    def __str__(self) -> str:
        return f"resume {self.node}"


@dataclass(frozen=True)
class SetDown(Action):
    node: str
    instance_id: str
    duties = frozenset([Duty.AUDIT])

    def __str__(self) -> str:
        return f"set {self.node} down"


@dataclass(frozen=True)
class Target:
    instance_id: str
    name: str
    node: str | None
    reason: str
    faulty: bool = False
    looks_dead: bool = False


@dataclass(frozen=True)
class Remove(GroupAction):
    targets: tuple[Target, ...]

    @classmethod
    def of(cls, pool: str, *targets: Target) -> Remove:
        names: dict[str, list[str]] = {}
        for target in targets:
            names.setdefault(target.reason, []).append(target.name)
        if len(names) == 1:
            return cls(targets[0].reason, pool, targets)
        return cls("; ".join(f"{', '.join(group)}: {reason}" for reason, group in names.items()), pool, targets)

    @property
    def duties(self) -> frozenset[Duty]:
        return frozenset([Duty.DELETE, *(Duty.AUDIT for target in self.targets if target.faulty)])

    def __str__(self) -> str:
        return "remove " + ", ".join(f"{target.name} ({target.instance_id})" for target in self.targets)


@dataclass(frozen=True)
class DeleteNode(Action):
    node: str
    duties = frozenset([Duty.COMPARE])

    def __str__(self) -> str:
        return f"delete node {self.node}"


@dataclass(frozen=True)
class ReportWorkload(GroupAction):
    value: int
    shortfall: int | None = None  # only where a policy grows the group
    duties = frozenset([Duty.REPORT])

    def __str__(self) -> str:
        return f"report workload {self.value}" + (f" of {self.group}" if self.pool else "")


# These recur whatever happens, so they are neither news nor a sign that something is under way.
ROUTINE = (RenewLease, ReportWorkload)
