from __future__ import annotations

from dataclasses import dataclass

from .._common import findings


@dataclass(frozen=True)
class Finding(findings.Finding):
    advisory: bool = False  # a warning, which does not fail the check
    pid: int | None = None
    made_for: str | None = None  # the role knows this cluster's ID, and compares the two
