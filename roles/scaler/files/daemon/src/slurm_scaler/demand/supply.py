"""What the pools can give, as far as demand needs to know it."""

from __future__ import annotations

from dataclasses import dataclass

from ..slurm.model import Shape


@dataclass(frozen=True)
class Supply:
    partition: str
    shape: Shape
    pool: str = ""
    price: float = 0
    elastic: frozenset[str] = frozenset()  # registered nodes that count toward the maximum
    resumable: frozenset[str] = frozenset()  # drained by us, and ours to take back
    booting: int = 0
    maximum: int | None = None
    launchable: int | None = None  # how many more may be bought now
    growth_stopped: bool = False
    recently_sold_out: bool = False  # it sold out, and has delivered nothing since
