from __future__ import annotations

from dataclasses import dataclass

from .. import config
from ..cloud.model import Fleet
from ..slurm.model import Cluster
from ..state import Orders


@dataclass(frozen=True)
class Pool:
    """A scaling group's partition, and the rules for its nodes. Times are in seconds."""

    partition: str
    cpus: int
    memory: int | None = None
    features: frozenset[str] = frozenset()
    stable_nodes: frozenset[str] = frozenset()
    stable_partition: str | None = None
    idle_time: float = 300
    job_wait_time: float = 0
    register_timeout: float = 600
    down_timeout: float = 600
    start_timeout: float = 180
    boot_failure_limit: int = 5

    @classmethod
    def from_settings(cls, slurm: config.Slurm) -> Pool:
        return cls(
            partition=slurm.variable_partition,
            cpus=slurm.cpu,
            memory=int(slurm.memory) if slurm.memory else None,
            features=slurm.feature_set,
            stable_nodes=slurm.stable,
            stable_partition=slurm.stable_partition,
            idle_time=slurm.scale_in_time,
            job_wait_time=slurm.job_wait_time,
            register_timeout=slurm.register_timeout_minutes * 60,
            down_timeout=slurm.down_timeout_minutes * 60,
            start_timeout=slurm.start_timeout_minutes * 60,
            boot_failure_limit=slurm.boot_failure_limit,
        )


@dataclass(frozen=True)
class Snapshot:
    now: float
    host: str
    cluster: Cluster
    fleet: Fleet
    partition_features: frozenset[str] | None  # None: no new node would join the partition
    launch_failure: str | None
    orders: Orders
    rival: str | None  # another scaler on this host
