"""Reads `scontrol --oneliner show nodes`. A node that is not understood is still listed, as unreadable."""

from __future__ import annotations

import re
from functools import lru_cache

from . import gres
from .memo import Memo
from .model import Node, Shape
from .values import fault_of, names, text

_NEW_RECORD = "\nNodeName="
# The figures that the scaler needs come before CfgTRES, and all free text after it.
_END_OF_FIGURES = re.compile(r" (?:CfgTRES|Reason|Comment|Extra)=")
_FREE_TEXT = re.compile(r" (Reason|Comment|Extra)=")
_FIELD_AFTER_TEXT = re.compile(r" (?:InstanceId|InstanceType|ReservationName|TLSCertTokenSet|Topology|Parameters)=")
_FIELD = re.compile(r"[A-Z]\w*=")
_REASON_AUTHOR = re.compile(r" \[[^\[\]]*@\d[\w:-]*\]")
_TIMES = ("BootTime", "SlurmdStartTime", "LastBusyTime")
_ALWAYS_PRINTED = frozenset(
    ("CoresPerSocket", "CPUAlloc", "CPUTot", "CPULoad", "AvailableFeatures", "ActiveFeatures", "Gres", "RealMemory")
) | {"AllocMem", "FreeMem", "Sockets", "Boards", "State", "ThreadsPerCore", "TmpDisk", "Weight", "Owner", *_TIMES}
_MAY_BE_MISSING = 2  # of those, from a line that is still taken for a node


def nodes(output: str, memo: Memo[str, Node] | None = None, marker: str = "") -> dict[str, Node]:
    """`marker` follows `%s-` in SLURM_TIME_FORMAT. It tells a real record from one that was pasted into a comment."""
    before, *parts = output.split(_NEW_RECORD)
    if before.startswith("NodeName="):
        before, parts = "", [before.removeprefix("NodeName="), *parts]
    if before.strip() and not before.startswith("No nodes in the system"):
        raise ValueError(f"{before.strip()[:80]!r} is not a node")
    if marker not in output:
        marker = ""
    parsed = (memo or Memo(node)).parse_all(parts)
    if len(parsed) < len(parts):  # the memo lists equal parts once
        parsed = [node(part) for part in parts]
    found: dict[str, Node] = {}
    record = name = ""
    marked_boot_time = f"{marker} SlurmdStartTime="
    for part, new in zip(parts, parsed):
        # A quick look, which passes nearly every real record.
        if new.started_at or new.last_busy_at:
            may_be_pasted = marked_boot_time not in part
        else:
            may_be_pasted = bool(new.unreadable) or " SlurmdStartTime=None " not in part
        if may_be_pasted and _ends_in_text(record) and _is_imitation(part, parts[0], marker):
            record += _NEW_RECORD + part
            if not found[name].unreadable:
                found[name] = node(record)
        else:
            record, name = part, new.name
            found[name] = _unreadable(name, "it is listed twice") if name in found else new
    return found


def node(record: str) -> Node:
    """`record` is what follows `NodeName=`."""
    name = record.partition(" ")[0].partition("\n")[0]
    try:
        return _node(name, record)
    except (KeyError, ValueError) as error:
        return _unreadable(name, fault_of(error))


def _node(name: str, record: str) -> Node:
    fields, end = _figures(record)
    reason, comment, extra = _free_text(record, end)
    return Node(
        name=name,
        shape=_shared(_shape(fields, _topology(record, end))),
        state=_state(fields["State"]),
        partitions=names(fields.get("Partitions", "")),
        address=fields.get("NodeAddr", ""),
        hostname=fields.get("NodeHostName", ""),
        cpus_used=int(fields["CPUAlloc"]),
        memory_used=int(fields["AllocMem"]),
        gres_used=gres.parse(text(fields.get("GresUsed", ""))),
        owner=text(fields.get("Owner", "")).rpartition("(")[2].rstrip(")"),
        booted_at=_time(fields["BootTime"]),
        started_at=_time(fields["SlurmdStartTime"]),
        last_busy_at=_time(fields.get("LastBusyTime", "")),
        reason=reason,
        comment=comment,
        extra=extra,
        weight=int(fields.get("Weight", 1)),
    )


def _unreadable(name: str, why: str) -> Node:
    return Node(name, Shape(0, 0), state=frozenset(["UNKNOWN"]), partitions=frozenset(), unreadable=why)


def _figures(record: str) -> tuple[dict[str, str], int]:
    """The fields before the free text, and where they end."""
    match = _END_OF_FIGURES.search(record)
    end = match.start() if match else len(record)
    fields = {}
    for word in record[:end].partition("\n")[0].split():
        key, _equals, value = word.partition("=")
        fields[key] = value
    return fields, end


def _shape(fields: dict[str, str], topology: str) -> Shape:
    cpus, sockets = int(fields["CPUTot"]), int(fields["Sockets"])
    return Shape(
        cpus=int(fields.get("CPUEfctv") or cpus),
        cpus_per_core=max(cpus // max(sockets * int(fields["CoresPerSocket"]), 1), 1),
        memory=int(fields["RealMemory"]) - int(fields.get("MemSpecLimit", 0)),
        tmp_disk=int(fields.get("TmpDisk", 0)),
        features=names(fields["ActiveFeatures"]),
        gres=gres.parse(text(fields["Gres"])),
        sockets=max(sockets, 1),
        topology=topology,
    )


@lru_cache(maxsize=1024)
def _shared(shape: Shape) -> Shape:
    """Equal shapes become one object, because the packer caches by identity."""
    return shape


@lru_cache(maxsize=1024)
def _state(value: str) -> frozenset[str]:
    if not value:
        raise KeyError("State")
    return frozenset(value.split("+"))


def _time(value: str) -> float | None:
    seconds = value.partition("-")[0]
    return float(seconds) if seconds.isdigit() and ":" not in value else None


def _topology(record: str, start: int) -> str:
    """It follows the free text, of which our own label in Extra is the last."""
    at = record.rfind(" Topology=", start)
    if at < 0 or at < record.rfind(" Extra="):
        return ""
    return record[at:].split()[0].partition("=")[2]


def _free_text(record: str, start: int) -> tuple[str, str, str]:
    """Reason, Comment and Extra, which Slurm prints in that order, unquoted, and each only if it is set."""
    first = _FREE_TEXT.search(record, start)
    if not first:
        return "", "", ""
    before, rest = record[: first.start()], record[first.start() :]
    reason = extra = ""
    # Whatever a reason imitates, Slurm ends its first line with its author.
    if first[1] == "Reason" and (author := _REASON_AUTHOR.search(rest)):
        reason, rest = rest[len(" Reason=") : author.start()], rest[author.end() :]
    if " Extra=" in rest:
        rest, _key, extra = rest.rpartition(" Extra=")
    rest, _key, comment = rest.partition(" Comment=")
    reason += _without_fields(rest.removeprefix(" Reason="), before)
    return reason, _without_fields(comment, before), _without_fields(extra, before)


def _without_fields(value: str, before: str) -> str:
    """Takes off the fields that follow a text. One that a later Slurm adds is told by a name that is new."""
    if "=" not in value:
        return value.rstrip()
    value = _FIELD_AFTER_TEXT.split(value, maxsplit=1)[0].rstrip()
    while True:
        head, space, word = value.rpartition(" ")
        field = _FIELD.match(word) if space else None
        if not field or f" {field[0]}" in f" NodeName= Reason= Comment= {before}":
            return value
        value = head.rstrip()


def _ends_in_text(record: str) -> bool:
    return bool(_FREE_TEXT.search(record) or _FIELD_AFTER_TEXT.search(record))


def _is_imitation(part: str, first_record: str, marker: str) -> bool:
    """scontrol prints all its records alike, so a real one has the first one's fields, and times in the same form."""
    fields, real_fields = _figures(part)[0], _figures(first_record)[0]
    times, real_times = _times_in(fields), _times_in(real_fields)
    if marker and times:
        return marker not in times
    if ":" in times and real_times and ":" not in real_times:
        return True
    return len(_ALWAYS_PRINTED.intersection(real_fields).difference(fields)) > _MAY_BE_MISSING


def _times_in(fields: dict[str, str]) -> str:
    return " ".join(fields[key] for key in _TIMES if fields.get(key, "")[:1].isdigit())
