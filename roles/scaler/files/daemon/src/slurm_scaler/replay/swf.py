"""The Standard Workload Format: a job is a line of 18 numbers, with -1 for what is not known."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..slurm.model import Request
from .jobs import MIN_MEMORY, PastJob, Row, Unreadable

_FIELDS = 18
_PARTS = (2, 3, 4)  # statuses of the lines for a job's pieces, which stand beside one for the whole
_CANCELLED = 5


def starts(line: str) -> bool:
    return re.match(r"\s*(;|\d+\s+-?[\d.]+\s)", line) is not None


def rows(lines: Iterable[str]) -> Iterator[Row]:
    for line in lines:
        if fields := line.partition(";")[0].split():
            try:
                yield from _job(fields)
            except (ValueError, OverflowError) as error:
                yield Unreadable(str(error))


def _job(fields: Sequence[str]) -> Iterator[PastJob | None]:
    if len(fields) != _FIELDS:
        raise ValueError(f"it has {len(fields)} fields, and a job in the Standard Workload Format has {_FIELDS}")
    _id, submitted, _wait, seconds, given, _time, _used, asked, _limit, kib_per_cpu, status = map(float, fields[:11])
    if status in _PARTS:
        return
    cpus = int(given if given > 0 else asked)
    if submitted < 0 or seconds < 0 or cpus < 1 or (not seconds and (status == _CANCELLED or given < 1)):
        yield None
    else:
        memory = max(int(kib_per_cpu / 1024), MIN_MEMORY)
        yield PastJob(submitted, seconds, Request(tasks=cpus, memory_per_cpu=memory))
