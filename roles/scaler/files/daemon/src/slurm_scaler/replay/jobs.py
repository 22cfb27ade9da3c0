from __future__ import annotations

import math
from dataclasses import dataclass

from ..slurm.model import Request

MAX_CPUS = 1_000_000
LEAST_MEMORY = 1  # MiB. A job that asks for none would get a whole node's


@dataclass(frozen=True)
class PastJob:
    arrives_at: float
    seconds: float
    request: Request
    partition: str = ""

    def __post_init__(self) -> None:
        if not math.isfinite(self.arrives_at + self.seconds) or self.seconds < 0:
            raise ValueError("the job has no valid times, or ends before it starts")
        if self.cpus > MAX_CPUS:
            raise ValueError(f"the job has {self.cpus:,} CPUs; the limit is {MAX_CPUS:,}")

    @property
    def cpus(self) -> int:
        return self.request.tasks * self.request.cpus_per_task
