"""What the running daemon tells `scaler status`, through a file that each round replaces."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from pydantic import BaseModel, ValidationError

from .errors import ScalerError
from .planning import brakes, stalls
from .planning.planner import Plan, PoolPlan
from .planning.snapshot import Snapshot
from .state import replace_file

_FILE = "status.json"


class MemberStatus(BaseModel):
    instance_id: Optional[str]
    instance_name: str
    node: Optional[str]
    standing: str
    detail: str


class PoolPicture(BaseModel):
    group_status: str
    minimum: int
    maximum: int
    desired: int
    node_shape: str
    nodes_needed: int
    workload: int
    growth_limit: Optional[str]
    brakes: dict[str, bool]
    members: list[MemberStatus]
    lacking: list[str] = []  # declared, and not on the nodes


class Picture(PoolPicture):
    """The groups and the queue, as of the last round that could read both. A pool's own fields hold the totals."""

    at: float
    pools: dict[str, PoolPicture] = {}
    jobs_shelved: int
    warnings: list[str]

    @classmethod
    def of(cls, snapshot: Snapshot, plan: Plan) -> Picture:
        pools = {pool.situation.pool.name: _picture_of(pool) for pool in plan.pools}
        each = list(pools.values())
        return cls(
            at=snapshot.now,
            pools=pools,
            group_status=next((pool.group_status for pool in each if pool.group_status != "INSERVICE"), "INSERVICE"),
            minimum=sum(pool.minimum for pool in each),
            maximum=sum(pool.maximum for pool in each),
            desired=sum(pool.desired for pool in each),
            node_shape="; ".join(pool.node_shape for pool in each),
            nodes_needed=sum(pool.nodes_needed for pool in each),
            workload=sum(pool.workload for pool in each),
            growth_limit=plan.growth_limit,
            brakes={name: any(pool.brakes[name] for pool in each) for name in each[0].brakes},
            members=[member for pool in each for member in pool.members],
            jobs_shelved=len(stalls.shelved(plan.memory.stalls, snapshot.now)),
            warnings=list(plan.warnings),
        )


def _picture_of(pool: PoolPlan) -> PoolPicture:
    situation, group = pool.situation, pool.situation.group
    return PoolPicture(
        group_status=group.status,
        minimum=group.minimum,
        maximum=group.maximum,
        desired=group.desired,
        node_shape=str(situation.shape),
        lacking=situation.lacking,
        nodes_needed=pool.need.nodes,
        workload=pool.report.value,
        growth_limit=pool.growth_limit,
        brakes={
            "shortage": bool(brakes.backoff_left(situation.memory.brakes, situation.now)),
            "protected": bool(situation.memory.brakes.protected_because),
            "paused": bool(situation.snapshot.orders.paused),
        },
        members=[
            MemberStatus(
                instance_id=member.instance.id,
                instance_name=member.instance.name,
                node=member.node.name if member.node else None,
                standing=member.standing.value,
                detail=member.detail,
            )
            for member in situation.members
        ],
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
