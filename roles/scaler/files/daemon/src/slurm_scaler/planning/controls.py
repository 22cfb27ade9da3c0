# ruff: noqa: RUF012  (pydantic copies defaults)
from __future__ import annotations

from typing import Literal

from ..files import Stored


class Controls(Stored):
    """Written by `scaler pause`, `resume` and `remove`, and only read by the daemon."""

    paused: Literal["", "scale-in", "everything"] = ""
    reason: str = ""
    resumed_at: float = 0
    remove: list[str] = []  # instance IDs

    @property
    def everything_paused(self) -> bool:
        return self.paused == "everything"
