"""Reads squeue's output.

Names, comments and paths are never asked for, so nothing that a user can type reaches this parser.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .. import hostlist
from . import gres
from .limits import Holder
from .model import PlacedJob, Request, WaitingJob
from .values import duration, mebibytes, text, timestamp

SEPARATOR = "\x1f"


class Row(NamedTuple):
    """One line of squeue. Each field is named as --Format names it, with `_` for `-`."""

    JobID: str
    State: str
    NodeList: str
    ArrayJobID: str
    ArrayTaskID: str
    HetJobID: str
    UserID: str
    Account: str
    QOS: str
    Licenses: str
    Partition: str
    PriorityLong: str
    Reason: str
    EligibleTime: str
    Dependency: str
    Reservation: str
    TimeLimit: str
    RestartCnt: str
    NumNodes: str
    MaxNodes: str
    NumTasks: str
    cpus_per_task: str
    NTPerNode: str
    NTPerCore: str
    Threads: str
    MinCpus: str
    MinMemory: str
    OverSubscribe: str
    Feature: str
    ReqNodes: str
    tres_alloc: str
    tres_per_job: str
    tres_per_node: str
    tres_per_socket: str
    tres_per_task: str
    cpus_per_tres: str
    mem_per_tres: str
    ExcNodes: str = ""


# In 22.05 --Format has no name for the excluded nodes, so there they take a call of their own.
FIRST_WITH_EXCLUSIONS = (24, 11)
EXCLUSIONS_FORMAT = "%A %x"


def row_format(fields: int) -> str:
    return ",".join(f"{field.replace('_', '-')}:{SEPARATOR}" for field in Row._fields[:fields])


def records(output: str) -> list[str]:
    *whole, rest = output.split(SEPARATOR + "\n")
    if rest:
        raise ValueError(f"it ends in the middle of a job: {rest[:80]!r}")
    return whole


def row_of(record: str, expected: int) -> Row:
    fields = record.split(SEPARATOR)
    if len(fields) != expected:
        raise ValueError(f"a job has {len(fields)} fields instead of {expected}: {record[:80]!r}")
    return Row(*fields)


def exclusions(output: str) -> dict[str, str]:
    lines = (line.split() for line in output.splitlines())
    return {words[0]: words[1] for words in lines if len(words) == 2}


def placed_job(row: Row) -> PlacedJob:
    return PlacedJob(row.JobID, row.State, hostlist.expand(text(row.NodeList)), _array_id(row))


def node_limit_is_unclear(row: Row) -> bool:
    """squeue prints `-n8` and `-N1 -n8` alike: it shows its guess at the node count as the job's limit."""
    spreadable = int(row.NumTasks) > 1 and not int(row.NTPerNode)
    return spreadable and row.NumNodes == row.MaxNodes and _tres(row.tres_alloc).get("node", "1") == "1"


def node_limit(scontrol_output: str, marker: str) -> int | None:
    """The job's real limit, from `scontrol show job` run with `marker` in its time format.

    The job's name and comment can imitate any field, but not one that follows a marker they cannot know.
    """
    match = re.search(rf"{marker}.*? NumNodes=\d+(?:-(\d+))?", scontrol_output)
    if not match:
        raise ValueError("the job has no NumNodes")
    return int(match[1]) if match[1] else None


def waiting_job(row: Row, max_nodes: int | None, excluded: str) -> WaitingJob:
    copies, throttle = array_size(row.ArrayTaskID) if _array_id(row) else (1, None)
    return WaitingJob(
        id=f"{row.ArrayJobID}_{_array_tasks(row, copies)}" if _array_id(row) else row.JobID,
        request=_with_gres(_request(row, max_nodes, excluded), row),
        partitions=tuple(row.Partition.split(",")),
        reason=row.Reason,
        priority=int(row.PriorityLong),
        eligible_at=timestamp(row.EligibleTime),
        dependency=text(row.Dependency),
        reservation=text(row.Reservation),
        time_limit=duration(row.TimeLimit),
        requeued=row.RestartCnt != "0",
        array_id=_array_id(row),
        copies=copies,
        throttle=throttle,
        heterogeneous_id=text(row.HetJobID),
        holder=Holder(row.UserID, text(row.Account), text(row.QOS)),
        licences=_licences(text(row.Licenses)),
    )


def array_size(expression: str) -> tuple[int, int | None]:
    """`1-19:2,40%3` has 11 tasks, of which 3 may run at once."""
    ranges, _percent, throttle = expression.partition("%")
    count = 0
    for item in ranges.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", item)
        if not match:
            raise ValueError(f"{expression[:80]!r} is not a list of array tasks")
        count += len(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return count, int(throttle or 0) or None


def _array_id(row: Row) -> str | None:
    return row.ArrayJobID if text(row.ArrayTaskID) else None


def _array_tasks(row: Row, copies: int) -> str:
    if copies == 1:
        return row.ArrayTaskID.partition("%")[0]
    return f"[{row.ArrayTaskID}]" if len(row.ArrayTaskID) <= 40 else f"[{row.ArrayTaskID[:40]}...]"


def _licences(expression: str) -> tuple[tuple[str, int], ...]:
    if "|" in expression:  # either will do, which is left to the job's reason
        return ()
    return tuple((name, int(count or 1)) for name, count in re.findall(r"([^,;:*]+)(?:[:*](\d+))?", expression))


def _per_core(value: str) -> int | None:
    """Unset shows as a word, as 0, or as one of the largest 16-bit numbers."""
    return int(value) if value.isdigit() and 0 < int(value) < 0xFFFE else None


@lru_cache(maxsize=1024)
def _tres(amounts: str) -> Mapping[str, str]:
    return dict(item.split("=", 1) for item in amounts.split(",") if "=" in item)


def _request(row: Row, max_nodes: int | None, excluded: str) -> Request:
    tres = _tres(row.tres_alloc)
    min_nodes = int(tres.get("node", 1))
    memory = mebibytes(row.MinMemory)
    # MinMemory does not say whether it is per node or per CPU, but the total in TRES is a multiple of one.
    total = mebibytes(tres.get("mem", "0"))
    per_cpu = abs(total - memory * int(tres.get("cpu", 1))) < abs(total - memory * min_nodes)
    cpus_per_task = max(int(row.cpus_per_task), 1)
    # With --overcommit a job asks for fewer CPUs than it has tasks.
    tasks = min(int(row.NumTasks), int(tres.get("cpu", row.NumTasks)))
    return Request(
        tasks=max(tasks, min_nodes),
        cpus_per_task=cpus_per_task,
        threads_per_core=_per_core(row.Threads),
        tasks_per_core=_per_core(row.NTPerCore),
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        tasks_per_node=int(row.NTPerNode) or None,
        min_cpus_per_node=int(row.MinCpus),
        memory_per_node=0 if per_cpu else memory,
        memory_per_cpu=memory if per_cpu else 0,
        exclusive=row.OverSubscribe in ("NO", "MCS", "TOPO"),
        owner=row.UserID if row.OverSubscribe == "USER" else "",
        constraint=text(row.Feature),
        required_nodes=hostlist.expand(text(row.ReqNodes)),
        excluded_nodes=hostlist.expand(text(excluded)),
    )


def _with_gres(request: Request, row: Row) -> Request:
    per_node = gres.in_tres(row.tres_per_node) + gres.in_tres(row.tres_per_socket)  # there is a socket at least
    per_task, per_job = gres.in_tres(row.tres_per_task), gres.in_tres(row.tres_per_job)
    if not (per_node or per_task or per_job):
        return request
    if per_job and not per_task:
        # With --gpus, any node may hold any share of them but none. So each GPU is packed as a task.
        count = max(sum(item.count for item in per_job), request.min_nodes)
        per_task = (gres.Gres(per_job[0].name, per_job[0].type if len(per_job) == 1 else ""),)
        request = request._replace(
            tasks=count,
            cpus_per_task=max(request.tasks * request.cpus_per_task // count, 1),
            min_cpus_per_node=max(request.min_cpus_per_node, request.cpus_per_task),
            tasks_per_node=None,
        )
    request = request._replace(gres_per_node=per_node, gres_per_task=per_task)

    def implied(per_gres: str, held: tuple[gres.Gres, ...]) -> int:
        return sum(item.count * gres.amount(held, item) for item in gres.in_tres(per_gres))

    request = request._replace(
        cpus_per_task=max(request.cpus_per_task, implied(row.cpus_per_tres, per_task)),
        min_cpus_per_node=max(request.min_cpus_per_node, implied(row.cpus_per_tres, per_node)),
    )
    if memory := implied(row.mem_per_tres, per_task):
        return request._replace(memory_per_node=0, memory_per_cpu=math.ceil(memory / request.cpus_per_task))
    if memory := implied(row.mem_per_tres, per_node):
        return request._replace(memory_per_node=memory, memory_per_cpu=0)
    return request
