"""What the running daemon tells `scaler status`, through a file that each round replaces."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from pydantic import BaseModel, ValidationError

from .errors import ScalerError
from .planning import brakes, stalls
from .planning.planner import Plan
from .planning.snapshot import Snapshot
from .state import replace_file

_FILE = "status.json"


class MemberStatus(BaseModel):
    instance_id: Optional[str]
    instance_name: str
    node: Optional[str]
    standing: str
    detail: str


class Picture(BaseModel):
    """The group and the queue, as of the last round that could read both."""

    at: float
    group_status: str
    minimum: int
    maximum: int
    desired: int
    node_shape: str
    nodes_needed: int
    workload: int
    growth_limit: Optional[str]
    brakes: dict[str, bool]
    jobs_shelved: int
    members: list[MemberStatus]
    warnings: list[str]

    @classmethod
    def of(cls, snapshot: Snapshot, plan: Plan) -> Picture:
        group = snapshot.fleet.group
        return cls(
            at=snapshot.now,
            group_status=group.status,
            minimum=group.minimum,
            maximum=group.maximum,
            desired=group.desired,
            node_shape=str(plan.shape),
            nodes_needed=plan.demand.nodes_needed,
            workload=plan.workload,
            growth_limit=plan.growth_limit,
            brakes={
                "shortage": bool(brakes.backoff_left(plan.memory.brakes, snapshot.now)),
                "protected": bool(plan.memory.brakes.protected_because),
                "paused": bool(snapshot.orders.paused),
            },
            jobs_shelved=len(stalls.shelved(plan.memory.stalls, snapshot.now)),
            members=[
                MemberStatus(
                    instance_id=member.instance.id,
                    instance_name=member.instance.name,
                    node=member.node.name if member.node else None,
                    standing=member.standing.value,
                    detail=member.detail,
                )
                for member in plan.members
            ],
            warnings=list(plan.warnings),
        )


class Decision(BaseModel):
    at: float
    action: str
    reason: str


class Status(BaseModel):
    pid: int = 0
    running: bool = True
    observing: bool = False
    failed_rounds: int = 0
    actions_done: dict[str, int] = {}
    errors: list[str] = []  # of the last round
    metric_reported_at: Optional[float] = None
    picture: Optional[Picture] = None
    decisions: list[Decision] = []

    def write(self, directory: Path) -> None:
        replace_file(directory / _FILE, self.model_dump_json())

    @classmethod
    def read(cls, directory: Path) -> Status:
        try:
            return cls.model_validate_json((directory / _FILE).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise ScalerError(f"no scaler has finished a round in {directory}; is the service running?") from None
