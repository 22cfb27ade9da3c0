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


@lru_cache(maxsize=1024)
def count(value: str) -> int:
    """Slurm writes some counts as it does sizes: 1024 as `1K`, and 1536 as `1.50K`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP])|\d+", value)
    if not match:
        raise ValueError(f"{value[:80]!r} is not a number")
    return round(float(match[1]) * _MEBIBYTES[match[2]] * 1024**2) if match[2] else int(value)


def limit(value: str) -> int | None:
    return count(value) if text(value) else None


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


def fault_of(error: Exception) -> str:
    return f"it has no {error.args[0]}" if isinstance(error, KeyError) else str(error)


def fields_of(record: str) -> dict[str, str]:
    return {key: value for key, _equals, value in (word.partition("=") for word in record.split())}
