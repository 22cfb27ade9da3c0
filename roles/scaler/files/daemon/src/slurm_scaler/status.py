"""What the running daemon tells `scaler status`, through a file that each round replaces."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Optional

from pydantic import BaseModel, ValidationError

from . import exclusion
from .demand.supply import Supply
from .errors import ScalerError
from .planning import brakes, stalls
from .planning.members import Kept, Member, Standing
from .planning.planner import Plan, PoolPlan
from .planning.situation import Situation
from .planning.snapshot import Snapshot
from .slurm.model import Shape
from .state import replace_or_keep_in_memory

_FILE = "status.json"
_STALE_SECONDS = 120


class MemberStatus(BaseModel):
    instance_id: Optional[str]
    instance_name: str
    node: Optional[str]
    standing: str
    detail: str
    jobs: list[str] = []
    age_seconds: Optional[float] = None
    idle_seconds: Optional[float] = None
    removable: bool = True  # by `scaler remove`


class UnusedServer(BaseModel):
    """It is billed without a job, for longer than the scaler itself would keep it."""

    name: str
    cause: str
    detail: str


class PoolSupply(BaseModel):
    """A `Supply`, so that `scaler demand` counts as the daemon does."""

    partition: str
    shape: Shape
    pool: str
    price: float
    elastic: frozenset[str]
    resumable: frozenset[str]
    booting: int
    maximum: Optional[int]
    for_sale: Optional[int]
    braked: bool
    doubtful: bool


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
    spares_needed: int = 0  # a part of nodes_needed
    growth_stopped: Optional[str] = None  # the cause, while jobs wait
    unused: list[UnusedServer] = []
    supply: Optional[PoolSupply] = None


class Picture(PoolPicture):
    """The groups and the queue, as of the last round that could read both. A pool's own fields hold the totals."""

    at: float
    pools: dict[str, PoolPicture] = {}
    jobs_shelved: int
    warnings: list[str]
    unread_pools: list[str] = []
    jobs_waiting: int = 0

    def is_fresh(self, now: float) -> bool:
        return now - self.at <= _STALE_SECONDS

    @property
    def supplies(self) -> list[Supply]:
        return [Supply(**dict(pool.supply)) for pool in self.pools.values() if pool.supply]

    @classmethod
    def of(cls, snapshot: Snapshot, plan: Plan) -> Picture:
        jobs: dict[str, list[str]] = {node.name: [] for node in snapshot.node_of.values()}
        for job in snapshot.cluster.placed:
            for name in job.nodes & jobs.keys():
                jobs[name].append(job.id)
        pools = {pool.situation.pool.name: _picture_of(pool, jobs) for pool in plan.pools}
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
            spares_needed=sum(pool.spares_needed for pool in each),
            growth_stopped=next(filter(None, (pool.growth_stopped for pool in each)), None),
            unused=[server for pool in each for server in pool.unused],
            unread_pools=list(snapshot.unread),
            jobs_waiting=len(snapshot.cluster.waiting),
            jobs_shelved=len(stalls.did_not_start(plan.memory.stalls, snapshot.steady)),
            warnings=list(plan.warnings),
        )


def _picture_of(pool: PoolPlan, jobs: Mapping[str, list[str]]) -> PoolPicture:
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
        members=[_status_of(member, situation, jobs.get(member.name, [])) for member in situation.members],
        spares_needed=pool.need.for_spares,
        growth_stopped=pool.stopped.cause.value if pool.stopped else None,
        unused=[UnusedServer(name=each.name, cause=each.cause.value, detail=each.detail) for each in pool.unused],
        supply=PoolSupply(**vars(situation.supply)),
    )


def _status_of(member: Member, situation: Situation, jobs: list[str]) -> MemberStatus:
    launched_at, is_idle = member.instance.joined_at, member.node and member.name not in situation.cluster.occupied
    return MemberStatus(
        instance_id=member.instance.id,
        instance_name=member.instance.name,
        node=member.node.name if member.node else None,
        standing=member.standing.value,
        detail=member.detail,
        jobs=jobs,
        age_seconds=max(situation.snapshot.now - launched_at, 0) if launched_at else None,
        idle_seconds=situation.idle_for(member) if is_idle else None,
        removable=member.standing is not Standing.LEFT_ALONE or member.kept is Kept.DRAIN,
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
    failed_servers: int = 0  # that were removed for it
    actions_done: dict[str, int] = {}
    errors: list[str] = []  # of the last round
    metric_reported_at: Optional[float] = None
    picture: Optional[Picture] = None
    decisions: list[Decision] = []

    def write(self, directory: Path) -> None:
        replace_or_keep_in_memory(directory / _FILE, self.model_dump_json())

    @classmethod
    def read(cls, directory: Path) -> Status:
        for folder in (exclusion.RUNTIME_DIR, directory):
            with suppress(FileNotFoundError, ValidationError):
                return cls.model_validate_json((folder / _FILE).read_bytes())
        raise ScalerError(f"no scaler has finished a round in {directory}; is the service running?")
