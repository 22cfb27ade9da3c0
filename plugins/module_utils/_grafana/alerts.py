from __future__ import annotations

from typing import Any


def alert(name: str, expression: str, duration: str, description: str) -> dict[str, Any]:
    return {
        "alert": name,
        "expr": expression,
        "for": duration,
        "labels": {"severity": "warning"},
        "annotations": {"description": description},
    }
