"""Reads `scontrol --oneliner show`. A record that lacks a field raises ValueError or KeyError."""

from __future__ import annotations

import re

from .. import hostlist
from . import gres
from .memo import Memo
from .model import Config, MemoryDefault, Node, Partition, Reservation, Shape
from .values import duration, limit, names, text, timestamp

# A reason or a comment may hold line breaks, so a line starts a node only if it looks like a whole one.
_NODE_START = re.compile(r"\n(?=NodeName=\S+ (?:Arch=\S+ )?CoresPerSocket=\d+ +CPUAlloc=\d+ )")
_FREE_TEXT = re.compile(
    r"(?: Reason=(?P<reason>.*?))?(?: Comment=(?P<comment>.*?))?(?: Extra=(?P<extra>.*?))?"
    r"(?: InstanceId=\S*)?(?: InstanceType=\S*)?(?: ReservationName=[^=]*)?\s*",
    re.DOTALL,
)
_FREE_TEXT_KEYS = (" Reason=", " Comment=", " Extra=")
_REASON_AUTHOR = re.compile(r" \[[^\[\]]*@\d+\]")


def nodes(output: str, memo: Memo[str, Node] | None = None) -> dict[str, Node]:
    before, *records = _NODE_START.split("\n" + output)
    if before.strip() and not before.startswith("\nNo nodes in the system"):
        raise ValueError(f"{before.strip()[:80]!r} is not a node")
    return {parsed.name: parsed for parsed in (memo or Memo(node)).parse_all(records)}


def partitions(output: str) -> dict[str, Partition]:
    records = (_fields(line) for line in output.splitlines() if line.startswith("PartitionName="))
    return {record["PartitionName"]: _partition(record) for record in records}


def reservations(output: str) -> list[Reservation]:
    if output.startswith("No reservations in the system"):
        return []
    found = re.findall(r"^ReservationName=(.*?) (StartTime=.* State=.*)", output, re.MULTILINE)
    if not found or len(found) < len(re.findall(r"^ReservationName=", output, re.MULTILINE)):
        raise ValueError(f"{output[:80]!r} is not a list of reservations")
    return [_reservation(name, _fields(rest.partition(" Comment=")[0])) for name, rest in found]


def free_licences(output: str) -> dict[str, int]:
    records = (_fields(line) for line in output.splitlines() if line.startswith("LicenseName="))
    return {item["LicenseName"]: int(item["Free"]) - int(item.get("Reserved", 0)) for item in records}


def config(output: str) -> Config:
    fields = dict(re.findall(r"^(\w+) += (.*)$", output, re.MULTILINE))
    year, month = fields["SLURM_VERSION"].split(".")[:2]
    resources = fields.get("SelectTypeParameters", "").upper()
    return Config(
        version=(int(year), int(month)),
        path=fields["SLURM_CONF"],
        cluster=fields["ClusterName"],
        select_type=fields["SelectType"],
        allocates_cores=not re.search(r"CR_CPU(_MEMORY)?\b", resources),
        allocates_memory="MEMORY" in resources,
        default_memory=_default_memory(fields),
        max_node_count=limit(fields.get("MaxNodeCount", "")) or 0,
        tree_width=int(fields["TreeWidth"]),
        enforces_limits="limits" in fields.get("AccountingStorageEnforce", ""),
        gres_types=names(fields.get("GresTypes", "")),
    )


def _fields(record: str) -> dict[str, str]:
    return {key: value for key, _equals, value in (word.partition("=") for word in record.split())}


def node(record: str) -> Node:
    cut = min((at for key in _FREE_TEXT_KEYS if (at := record.find(key)) >= 0), default=len(record))
    free_text = _FREE_TEXT.fullmatch(record, cut) if cut < len(record) else None
    written = free_text.groupdict("") if free_text else {}
    fields = _fields(record[:cut])
    cores = int(fields["Sockets"]) * int(fields["CoresPerSocket"])
    return Node(
        name=fields["NodeName"],
        shape=Shape(
            cpus=int(fields.get("CPUEfctv") or fields["CPUTot"]),
            memory=int(fields["RealMemory"]) - int(fields.get("MemSpecLimit", 0)),
            cpus_per_core=max(int(fields["CPUTot"]) // max(cores, 1), 1),
            features=names(fields["ActiveFeatures"]),
            gres=gres.parse(text(fields["Gres"])),
        ),
        state=frozenset(fields["State"].split("+")),
        partitions=names(fields.get("Partitions", "")),
        address=fields.get("NodeAddr", ""),
        hostname=fields.get("NodeHostName", ""),
        cpus_used=int(fields["CPUAlloc"]),
        memory_used=int(fields["AllocMem"]),
        gres_used=gres.parse(text(fields.get("GresUsed", ""))),
        owner=text(fields.get("Owner", "")).rpartition("(")[2].rstrip(")"),
        booted_at=timestamp(fields["BootTime"]),
        started_at=timestamp(fields["SlurmdStartTime"]),
        last_busy_at=timestamp(fields.get("LastBusyTime", "")),
        reason=_REASON_AUTHOR.sub("", written.get("reason", "")),
        comment=written.get("comment", ""),
        extra=written.get("extra", ""),
    )


def _reservation(name: str, fields: dict[str, str]) -> Reservation:
    flags = names(fields["Flags"])
    return Reservation(
        name=name,
        nodes=hostlist.expand(text(fields["Nodes"])),
        active=fields["State"] == "ACTIVE",
        starts_at=float(fields["StartTime"]),
        whole_cluster="ALL_NODES" in flags,
        whole_partition=text(fields["PartitionName"]) if "PART_NODES" in flags else "",
    )


def _partition(fields: dict[str, str]) -> Partition:
    return Partition(
        name=fields["PartitionName"],
        schedules=fields["State"] in ("UP", "DRAIN"),  # a drained partition still starts what is queued
        exclusive=fields["OverSubscribe"] == "EXCLUSIVE",
        min_nodes=int(fields["MinNodes"]),
        max_nodes=limit(fields["MaxNodes"]),
        max_time=duration(fields["MaxTime"]),
        qos=text(fields["QoS"]),
        max_cpus_per_node=limit(fields["MaxCPUsPerNode"]),
        default_memory=_default_memory(fields),
    )


def _default_memory(fields: dict[str, str]) -> MemoryDefault | None:
    per_node, per_cpu = (limit(fields.get(key, "")) or 0 for key in ("DefMemPerNode", "DefMemPerCPU"))
    return MemoryDefault(per_node, per_cpu) if per_node or per_cpu else None
