"""What `sacct` prints, parsable or in columns, with its header."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from ..slurm import gres, values
from ..slurm.gres import Gres
from ..slurm.model import Request
from .jobs import LEAST_MEMORY, PastJob

COMMAND = "sacct -a -X -P -S DATE -o JobID,Partition,Submit,Eligible,Start,ElapsedRaw,AllocTRES"

# Where several columns tell the same thing, the first that has a value is taken.
_ARRIVAL = ("Eligible", "Submit", "Start")  # a held or dependent job buys nothing
_LENGTH = ("ElapsedRaw", "Elapsed", "End")
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS")
_NODES = ("AllocNodes", "NNodes", "ReqNodes")
_TRES = ("AllocTRES", "ReqTRES")


def jobs(lines: Iterator[str]) -> Iterator[PastJob | None]:
    """None stands for a job that never ran."""
    rows = _rows(lines)
    header = next(rows, [])
    names = [name.lower() for name in header]
    for choices in (_ARRIVAL[:2], _LENGTH if "start" in names else _LENGTH[:2], _CPUS + _TRES, ("JobID", "JobIDRaw")):
        if not any(choice.lower() in names for choice in choices):
            raise ValueError(f"the header has no {' or '.join(choices)}. Give an SWF file, or the output of: {COMMAND}")
    for cells in rows:
        if len(cells) != len(names):
            raise ValueError(f"it has {len(cells)} fields and the header {len(names)}. Use -P alone, and no job names")
        record = _Record(dict(zip(names, cells)))
        if cells != header and not record.is_a_step:  # the header comes again where files were joined
            yield record.job()


def _rows(lines: Iterator[str]) -> Iterator[Sequence[str]]:
    header = next(lines, "")
    rows: Iterable[Sequence[str]]
    if delimiter := next((each for each in "|,;\t" if each in header), None):
        rows = csv.reader(
            itertools.chain([header], lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if delimiter == "|" else csv.QUOTE_MINIMAL,  # the others are a spreadsheet's
        )
    else:
        rule = next(lines, "")
        spans = [slice(*dashes.span()) for dashes in re.finditer("-+", rule)]
        rows = ([line[span] for span in spans] for line in itertools.chain([header], lines) if line != rule)
    return ([cell.strip() for cell in row] for row in rows)


class _Record:
    def __init__(self, cells: Mapping[str, str]) -> None:
        self._cells = cells
        self.is_a_step = "." in (cells.get("jobid") or cells.get("jobidraw", ""))

    def job(self) -> PastJob | None:
        seconds = self._seconds()
        if seconds is None or self._never_started(seconds):
            return None
        tres = {
            name: amount for name, _sign, amount in (item.partition("=") for item in self._first(*_TRES).split(","))
        }
        cpus = _count(self._first(*_CPUS) or tres.get("cpu", "0"))
        if not cpus:
            return None
        nodes = min(_count(self._first(*_NODES) or tres.get("node", "0")), cpus)
        memory = values.mebibytes(tres.get("mem", "0")) if self._first(*_TRES) else self._asked_memory(cpus, nodes or 1)
        request = _request(cpus, nodes, memory, _gpus(self._first(*_TRES)))
        return PastJob(_time(self._first(*_ARRIVAL)), seconds, request, self._cells.get("partition", ""))

    def _never_started(self, seconds: float) -> bool:
        """A job that was cancelled while it waited may show a start, and the CPUs that it asked for."""
        if any(column.lower() in self._cells and not self._first(column) for column in ("Start", "AllocTRES")):
            return True
        if seconds:
            return False
        state, nodes = self._cells.get("state", ""), self._cells.get("nodelist", "")
        return state.startswith(("PENDING", "CANCELLED")) or nodes == "None assigned"

    def _seconds(self) -> float | None:
        if raw := self._first("ElapsedRaw"):
            return _count(raw)
        if elapsed := self._first("Elapsed"):
            if (seconds := values.duration(elapsed)) is None:
                raise ValueError(f"{elapsed!r} is not a length of time, such as 1-02:30:00")
            return seconds
        start, end = self._first("Start"), self._first("End")
        return _time(end) - _time(start) if start and end else None

    def _asked_memory(self, cpus: int, nodes: int) -> int:
        """Before Slurm 21.08 a letter said whether it was for each CPU or for each node."""
        match = re.fullmatch(r"([\d.]+[KMGTP]?)([cn]?)", self._first("ReqMem"))
        return values.mebibytes(match[1]) * {"c": cpus, "n": nodes, "": 1}[match[2]] if match else 0

    def _first(self, *columns: str) -> str:
        for column in columns:
            if value := values.text(self._cells.get(column.lower(), "")):
                if value.endswith("+"):
                    raise ValueError(f"sacct has cut {column} short; run it with -P")
                return value
        return ""


def _request(cpus: int, nodes: int, memory: int, gpus: int) -> Request:
    """A job of one node stays on one. Others may take more nodes than they had, where those are smaller."""
    per_node = (Gres("gpu", count=math.ceil(gpus / max(nodes, 1))),) if gpus else ()
    if nodes == 1 or (gpus and not nodes):
        return Request(cpus_per_task=cpus, memory_per_node=max(memory, LEAST_MEMORY), gres_per_node=per_node)
    return Request(
        tasks=cpus,
        min_nodes=max(nodes, 1),
        max_nodes=nodes if gpus else None,
        memory_per_cpu=max(memory // cpus, LEAST_MEMORY),
        gres_per_node=per_node,
    )


def _gpus(tres: str) -> int:
    """Typed GPUs are listed once more without their type, if that is tracked too."""
    listed = [each for each in gres.in_tres(tres) if each.name == "gpu"]
    return sum(each.count for each in [each for each in listed if not each.type] or listed)


def _count(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([KM]?)", text)):
        raise ValueError(f"{text!r} is not a count")
    return round(float(match[1]) * {"": 1, "K": 1024, "M": 1024**2}[match[2]])


def _time(text: str) -> float:
    try:
        return float(text) if text.isdigit() else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2026-01-31T08:00:00; unset SLURM_TIME_FORMAT") from None
