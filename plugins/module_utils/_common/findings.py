"""What a `verify` finds."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    link: str  # one step of the chain from the user's settings to the user's result
    ok: bool
    detail: str
