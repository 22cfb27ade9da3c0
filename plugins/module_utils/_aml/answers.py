"""Tells a model's right answer from a wrong one that came with status 200."""

from __future__ import annotations

import json
import math
from typing import Any


def is_right(body: bytes, expected: Any, tolerance: float) -> bool:
    """With nothing expected, only an answer that reports an error is wrong."""
    readings = _readings(body)
    if expected is None:
        return not _reports_an_error(readings[-1])
    return any(_matches(reading, expected, tolerance) for reading in readings)


def _readings(body: bytes) -> list[Any]:
    """The text, then its JSON. A script that returns `json.dumps(...)` has its answer encoded twice by the server."""
    readings: list[Any] = [body.decode("utf-8-sig", errors="replace").strip()]
    while isinstance(readings[-1], str):
        try:
            readings.append(json.loads(readings[-1]))
        except (ValueError, RecursionError):
            break
    return readings


def _reports_an_error(answer: Any) -> bool:
    """As the scripts in Azure's samples do. A number under that key may be a prediction's margin."""
    error = answer.get("error") if isinstance(answer, dict) else None
    return isinstance(error, (str, dict)) and bool(error)


def _matches(answer: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, dict):  # other keys are ignored, since many answers have an ID or a time
        return isinstance(answer, dict) and all(
            str(key) in answer and _matches(answer[str(key)], value, tolerance) for key, value in expected.items()
        )
    if isinstance(expected, list):
        same_length = isinstance(answer, list) and len(answer) == len(expected)
        return same_length and all(_matches(one, other, tolerance) for one, other in zip(answer, expected))
    if {type(answer), type(expected)} in ({float}, {float, int}):
        try:
            return math.isclose(answer, expected, rel_tol=tolerance, abs_tol=tolerance)
        except OverflowError:
            return False
    return isinstance(answer, bool) == isinstance(expected, bool) and bool(answer == expected)
