"""A file of past jobs, in either format."""

from __future__ import annotations

import csv
import gzip
import itertools
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..errors import ScalerError
from . import sacct, swf
from .jobs import PastJob

MAX_LINES = 2_000_000
_MAX_LINE_LENGTH = 65_536


def read(path: Path) -> tuple[list[PastJob], int]:
    """The jobs that ran, in order of arrival, and the number of those that did not."""
    lines = _Lines(path)
    try:
        filled = (line for line in lines if line.strip())
        first = next(filled, "")
        parse = swf.jobs if swf.starts(first) else sacct.jobs
        records = list(parse(itertools.chain([first], filled))) if first else []
    except (ValueError, OverflowError, csv.Error) as error:
        raise ScalerError(f"{path}, line {lines.number}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ScalerError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    jobs = sorted(filter(None, records), key=lambda job: job.arrives_at)
    if not jobs:
        raise ScalerError(f"{path} has no job that ran")
    return jobs, len(records) - len(jobs)


class _Lines:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        opener = gzip.open if self._path.suffix == ".gz" else open
        # Only names and comments can be in another encoding, and neither is used.
        with opener(self._path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for line in iter(partial(file.readline, _MAX_LINE_LENGTH), ""):
                self.number += 1
                if "\0" in line:
                    raise ValueError("it is not UTF-8 text. Convert UTF-16, and end a gzip file's name in .gz")
                if len(line) == _MAX_LINE_LENGTH:
                    raise ValueError(f"it is longer than {_MAX_LINE_LENGTH:,} characters")
                if self.number > MAX_LINES:
                    raise ValueError(f"the limit is {MAX_LINES:,} lines; replay a shorter time")
                yield line.rstrip("\n")
