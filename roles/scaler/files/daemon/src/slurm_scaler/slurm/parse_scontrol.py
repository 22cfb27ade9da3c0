"""Reads `scontrol --oneliner show`. A record that lacks a field raises ValueError or KeyError."""

from __future__ import annotations

import re

from .. import hostlist
from .model import Config, MemoryDefault, Partition, Reservation
from .values import duration, fields_of, limit, names, text


def partitions(output: str) -> dict[str, Partition]:
    records = (fields_of(line) for line in output.splitlines() if line.startswith("PartitionName="))
    return {record["PartitionName"]: _partition(record) for record in records}


def reservations(output: str) -> list[Reservation]:
    if output.startswith("No reservations in the system"):
        return []
    found = re.findall(r"^ReservationName=(.*?) (StartTime=.* State=.*)", output, re.MULTILINE)
    if not found or len(found) < len(re.findall(r"^ReservationName=", output, re.MULTILINE)):
        raise ValueError(f"{output[:80]!r} is not a list of reservations")
    return [_reservation(name, fields_of(rest.partition(" Comment=")[0])) for name, rest in found]


def free_licences(output: str) -> dict[str, int]:
    records = (fields_of(line) for line in output.splitlines() if line.startswith("LicenseName="))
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
        topology=text(fields.get("TopologyPlugin", "")),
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
