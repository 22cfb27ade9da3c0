"""What a round can do, as data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from .. import hostlist
from ..slurm.model import Shape


class Period(Enum):
    """The `task` settings that limit how often an action is carried out."""

    HEALTH_AUDIT = "health_audit_period"
    METRIC_REPORT = "metric_report_period"
    DISCOVER_INSTANCE = "discover_instance_period"
    SCALE_IN = "scale_in_period"
    DELETE_INSTANCE = "delete_instance_period"
    DIFF_INSTANCE_AND_NODE = "diff_instance_and_node_period"


@dataclass(frozen=True)
class Action:
    reason: str

    @property
    def periods(self) -> frozenset[Period]:
        """Empty for what must not wait, such as growth."""
        return frozenset()

    @property
    def kind(self) -> str:
        """Periods and locks hold for each kind by itself, so that no action can starve another."""
        return type(self).__name__


@dataclass(frozen=True)
class GroupAction(Action):
    pool: str

    @property
    def kind(self) -> str:
        return f"{type(self).__name__} {self.pool}"

    @property
    def group(self) -> str:
        return f"pool {self.pool}" if self.pool else "the scaling group"


@dataclass(frozen=True)
class NodeAction(Action):
    """Changes a node's state, and only if the node is still as the snapshot showed it."""

    node: str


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
    periods = frozenset([Period.HEALTH_AUDIT])

    def __str__(self) -> str:
        return f"set placeholders {hostlist.fold(self.names)} back to FUTURE"


@dataclass(frozen=True)
class RenewLease(Action):
    """Any change to a node also makes Slurm schedule at once, which a node's joining does not."""

    placeholder: str
    text: str

    def __str__(self) -> str:
        return f"update the comment of placeholder {self.placeholder}"


@dataclass(frozen=True)
class Label(Action):
    node: str
    instance_id: str
    periods = frozenset([Period.DISCOVER_INSTANCE])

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
    periods = frozenset([Period.DISCOVER_INSTANCE])

    def __str__(self) -> str:
        return f"protect instances {', '.join(self.instance_ids)}"


@dataclass(frozen=True)
class SetDesired(GroupAction):
    before: int
    number: int

    def __str__(self) -> str:
        return f"resize {self.group} from {self.before} to {self.number} servers"


@dataclass(frozen=True)
class SetEnabled(GroupAction):
    enabled: bool

    def __str__(self) -> str:
        return f"{'enable' if self.enabled else 'pause'} {self.group}"


@dataclass(frozen=True)
class Fence(NodeAction):
    instance_id: str

    def __str__(self) -> str:
        return f"drain {self.node}"


@dataclass(frozen=True)
class Drain(NodeAction):
    instance_id: str
    periods = frozenset([Period.SCALE_IN])

    def __str__(self) -> str:
        return f"drain {self.node}"


class Resume(NodeAction):
    def __str__(self) -> str:
        return f"resume {self.node}"


@dataclass(frozen=True)
class SetDown(NodeAction):
    instance_id: str
    periods = frozenset([Period.HEALTH_AUDIT])

    def __str__(self) -> str:
        return f"set {self.node} down"


@dataclass(frozen=True)
class Removal:
    instance_id: str
    name: str
    node: str | None
    reason: str
    failed: bool = False
    unresponsive: bool = False
    server_gone: bool = False


@dataclass(frozen=True)
class Remove(GroupAction):
    removals: tuple[Removal, ...]

    @classmethod
    def of(cls, pool: str, *removals: Removal) -> Remove:
        names: dict[str, list[str]] = {}
        for removal in removals:
            names.setdefault(removal.reason, []).append(removal.name)
        if len(names) == 1:
            return cls(removals[0].reason, pool, removals)
        return cls("; ".join(f"{', '.join(group)}: {reason}" for reason, group in names.items()), pool, removals)

    @property
    def periods(self) -> frozenset[Period]:
        return frozenset(
            [Period.DELETE_INSTANCE, *(Period.HEALTH_AUDIT for removal in self.removals if removal.failed)]
        )

    def __str__(self) -> str:
        return "remove " + ", ".join(f"{removal.name} ({removal.instance_id})" for removal in self.removals)


class DeleteNode(NodeAction):
    periods = frozenset([Period.DIFF_INSTANCE_AND_NODE])

    def __str__(self) -> str:
        return f"delete node {self.node}"


@dataclass(frozen=True)
class ReportWorkload(GroupAction):
    value: int
    shortfall: int | None = None  # only where a policy grows the group
    periods = frozenset([Period.METRIC_REPORT])

    def __str__(self) -> str:
        return f"report workload {self.value}" + (f" of {self.group}" if self.pool else "")


# These recur whatever happens, so they are not logged and do not show that work is in progress.
ROUTINE = (RenewLease, ReportWorkload)
