"""Accounting limits with their present use, as slurmctld holds them: `scontrol --oneliner show assoc_mgr`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Scope(Enum):
    """What a limit applies to."""

    GROUP = "group"  # all jobs of an association or a QOS together
    USER = "user"
    ACCOUNT = "account"
    JOB = "job"
    NODE = "node"


class Measure(Enum):
    HELD = "held"  # at one time
    AHEAD = "ahead"  # times the minutes that jobs may still run
    SPENT = "spent"  # times the minutes that jobs have run


# The limits that we follow. A QOS's limit overrides an association's of the same kind.
_KINDS = {
    "GrpJobs": (Scope.GROUP, Measure.HELD),
    "GrpTRES": (Scope.GROUP, Measure.HELD),
    "GrpTRESRunMins": (Scope.GROUP, Measure.AHEAD),
    "GrpTRESMins": (Scope.GROUP, Measure.SPENT),
    "GrpWall": (Scope.GROUP, Measure.SPENT),
    "MaxJobs": (Scope.USER, Measure.HELD),
    "MaxJobsPU": (Scope.USER, Measure.HELD),
    "MaxTRESPU": (Scope.USER, Measure.HELD),
    "MaxTRESRunMinsPU": (Scope.USER, Measure.AHEAD),
    "MaxJobsPA": (Scope.ACCOUNT, Measure.HELD),
    "MaxTRESPA": (Scope.ACCOUNT, Measure.HELD),
    "MaxTRESRunMinsPA": (Scope.ACCOUNT, Measure.AHEAD),
    "MaxTRESPJ": (Scope.JOB, Measure.HELD),
    "MaxTRESMinsPJ": (Scope.JOB, Measure.AHEAD),
    "MaxWallPJ": (Scope.JOB, Measure.AHEAD),
    "MaxTRESPN": (Scope.NODE, Measure.HELD),
}
_FIELD = re.compile(rf"\b({'|'.join(_KINDS)})=(\S+)")
_AMOUNT = re.compile(r"([^=]+)=(\d+)(?:\((\d+)(?:\.\d+)?\))?")
_WORDS = {"mem": "memory", "wall": "time"}


class Holder(NamedTuple):
    uid: str = ""
    account: str = ""
    qos: str = ""


@dataclass(frozen=True)
class Quota:
    subject: str
    scope: Scope
    resource: str  # job, wall, or a TRES such as cpu, mem, node or gres/gpu:a100
    limit: int
    used: int = 0
    measure: Measure = Measure.HELD
    promised: int = 0  # the minutes that running jobs may yet spend

    @property
    def per_job(self) -> bool:
        return self.scope in (Scope.JOB, Scope.NODE)

    @property
    def key(self) -> tuple[Scope, Measure, str]:
        return (self.scope, self.measure, self.resource)

    def __str__(self) -> str:
        words = [str(self.limit)]
        if self.resource == "mem":
            words.append("MiB")
        if self.measure is not Measure.HELD:
            words.append("minutes")
        if self.per_job:
            words.append(f"per {self.scope.value}")
        return f"the {_WORDS.get(self.resource, self.resource)} limit of {self.subject} ({' '.join(words)})"


@dataclass(frozen=True)
class Association:
    parent: str
    quotas: Sequence[Quota]


@dataclass(frozen=True)
class Qos:
    quotas: Sequence[Quota]
    by_holder: Mapping[tuple[str, str], Sequence[Quota]]  # by ("user", ID) and ("account", name)


@dataclass
class Limits:
    associations: Mapping[tuple[str, str, str], Association] = field(default_factory=dict)  # account, user, partition
    qos: Mapping[str, Qos] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)  # limits that were left out, and why
    _found: dict[tuple[Holder, str], list[Quota]] = field(default_factory=dict)

    def quotas_of(self, holder: Holder, partition: str, partition_qos: str) -> list[Quota]:
        if (holder, partition) not in self._found:
            quotas: list[Quota] = []
            for level in (
                self._of_qos(partition_qos, holder),
                self._of_qos(holder.qos, holder),
                self._of_associations(holder, partition),
            ):
                settled = {quota.key for quota in quotas}
                quotas += [quota for quota in level if quota.key not in settled]
            self._found[holder, partition] = quotas
        return self._found[holder, partition]

    def _of_qos(self, name: str, holder: Holder) -> Iterator[Quota]:
        if qos := self.qos.get(name):
            yield from qos.quotas
            yield from qos.by_holder.get(("user", holder.uid), ())
            yield from qos.by_holder.get(("account", holder.account), ())

    def _of_associations(self, holder: Holder, partition: str) -> Iterator[Quota]:
        """The user's own limits, in which inherited maximums are included, then each account's totals."""
        own = self.associations.get((holder.account, holder.uid, partition))
        if own := own or self.associations.get((holder.account, holder.uid, "")):
            yield from own.quotas
        account = self.associations.get((holder.account, "", ""))
        while account:
            yield from (quota for quota in account.quotas if quota.scope is Scope.GROUP)
            account = self.associations.get((account.parent, "", ""))


def parse(output: str) -> Limits:
    associations, all_qos = {}, {}
    unreadable: dict[str, str] = {}
    for line in output.splitlines():
        if match := re.match(r"ClusterName=\S+ Account=(.*?) UserName=(?:(\S*)\((-?\d+)\))? Partition=(\S*) ", line):
            account, user, uid, partition = match.groups("")
            parent = re.search(r" ParentAccount=(?:(.*?)\(\d+\))? ", line)
            quotas = list(
                _quotas(line, f"user {user} in account {account}" if user else f"account {account}", unreadable)
            )
            associations[account, uid, partition] = Association((parent and parent[1]) or "", quotas)
        elif match := re.match(r"QOS=(.*?)\(\d+\) ", line):
            all_qos[match[1]] = _qos(match[1], line, unreadable)
        elif line.startswith(("ClusterName=", "QOS=")):
            unreadable[f"the limits of {line[:60]}"] = "the line names no account or QOS"
    if not associations:
        raise ValueError(f"{output[:80]!r} has no association")
    return Limits(associations, all_qos, unreadable)


def _qos(name: str, line: str, unreadable: dict[str, str]) -> Qos:
    own, _accounts_start, rest = line.partition(" Account Limits")
    by_holder = {}
    for kind, text in zip(("account", "user"), rest.split(" User Limits", 1)):
        for holder, fields in re.findall(r"([^\s={}]+)=\{(.*?)\}", text):
            key = holder.rpartition("(")[2].rstrip(")")  # newer versions write a user as name(ID)
            by_holder[kind, key] = list(_quotas(fields, f"{kind} {holder} in QOS {name}", unreadable))
    return Qos(list(_quotas(own, f"QOS {name}", unreadable)), by_holder)


def _quotas(text: str, subject: str, unreadable: dict[str, str]) -> Iterator[Quota]:
    """A value is `limit(used)`, with N for no limit; a TRES value is a list of `name=` such values."""
    fields = dict(_FIELD.findall(text.partition(" Comment=")[0]))
    for name, value in fields.items():
        amounts = value.split(",") if "TRES" in name else [f"{'job' if 'Jobs' in name else 'wall'}={value}"]
        for amount in amounts:
            if "=N(" in amount:
                continue
            if not (match := _AMOUNT.fullmatch(amount)):
                unreadable[f"{name} of {subject}"] = f"{amount[:80]!r} is not a limit"
                continue
            resource, limit, used = match.groups("0")
            scope, measure = _KINDS[name]
            promised = _used(fields.get("GrpTRESRunMins", ""), resource) if name == "GrpTRESMins" else 0
            yield Quota(subject, scope, resource, int(limit), int(used), measure, promised)


def _used(amounts: str, resource: str) -> int:
    match = re.search(rf"(?:^|,){re.escape(resource)}=\w+\((\d+)\)", amounts)
    return int(match[1]) if match else 0
