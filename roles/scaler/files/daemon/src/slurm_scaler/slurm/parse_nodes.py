"""Reads `scontrol --oneliner show nodes`."""

from __future__ import annotations

import re

from . import gres
from .memo import Memo
from .model import Node, Shape
from .values import fields_of, names, text, timestamp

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


def node(record: str) -> Node:
    cut = min((at for key in _FREE_TEXT_KEYS if (at := record.find(key)) >= 0), default=len(record))
    free_text = _FREE_TEXT.fullmatch(record, cut) if cut < len(record) else None
    written = free_text.groupdict("") if free_text else {}
    fields = fields_of(record[:cut])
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
