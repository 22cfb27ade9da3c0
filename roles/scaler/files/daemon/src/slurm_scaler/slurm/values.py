"""The small value formats that all of Slurm's commands share."""

from __future__ import annotations

import math
import re
from functools import lru_cache

_ABSENT = frozenset(("(null)", "N/A", "n/a", "None", "NONE", "Unknown", "UNLIMITED", "NOT_SET"))
_MEBIBYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


def text(value: str) -> str:
    return "" if value in _ABSENT else value


@lru_cache(maxsize=1024)
def names(value: str) -> frozenset[str]:
    return frozenset(filter(None, text(value).split(",")))


def limit(value: str) -> int | None:
    return int(value) if text(value) else None


def timestamp(value: str) -> float | None:
    """Needs SLURM_TIME_FORMAT=%s."""
    return float(value) if value.isdigit() else None


@lru_cache(maxsize=1024)
def mebibytes(value: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", value)
    if not match:
        raise ValueError(f"{value!r} is not an amount of memory")
    return math.ceil(float(match[1]) * _MEBIBYTES[match[2]])


@lru_cache(maxsize=1024)
def duration(value: str) -> int | None:
    """Seconds in `[[days-]hours:]minutes:seconds`; None for words such as UNLIMITED."""
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", value)
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def fields_of(record: str) -> dict[str, str]:
    return {key: value for key, _equals, value in (word.partition("=") for word in record.split())}
