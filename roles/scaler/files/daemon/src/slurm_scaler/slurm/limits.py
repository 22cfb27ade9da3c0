"""Accounting limits with their present use, as slurmctld holds them: `scontrol --oneliner show assoc_mgr`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# The limits that we follow. A QOS's limit displaces an association's of the same kind.
_KINDS = {
    "GrpJobs": "all",
    "GrpTRES": "all",
    "MaxJobs": "each user",
    "MaxJobsPU": "each user",
    "MaxTRESPU": "each user",
    "MaxJobsPA": "each account",
    "MaxTRESPA": "each account",
    "MaxTRESPJ": "each job",
}
_FIELD = re.compile(rf"\b({'|'.join(_KINDS)})=(\S+)")


class Holder(NamedTuple):
    uid: str = ""
    account: str = ""
    qos: str = ""


@dataclass(frozen=True)
class Quota:
    subject: str
    kind: str
    resource: str  # job, cpu or node
    limit: int
    used: int = 0

    @property
    def per_job(self) -> bool:
        return self.kind == "each job"

    def __str__(self) -> str:
        return f"the {self.resource} limit of {self.subject} ({self.limit}{' a job' if self.per_job else ''})"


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
                self._up(holder, partition),
            ):
                settled = {(quota.kind, quota.resource) for quota in quotas}
                quotas += [quota for quota in level if (quota.kind, quota.resource) not in settled]
            self._found[holder, partition] = quotas
        return self._found[holder, partition]

    def _of_qos(self, name: str, holder: Holder) -> Iterator[Quota]:
        if qos := self.qos.get(name):
            yield from qos.quotas
            yield from qos.by_holder.get(("user", holder.uid), ())
            yield from qos.by_holder.get(("account", holder.account), ())

    def _up(self, holder: Holder, partition: str) -> Iterator[Quota]:
        """The user's own limits, in which inherited maximums are included, then each account's totals."""
        own = self.associations.get((holder.account, holder.uid, partition))
        if own := own or self.associations.get((holder.account, holder.uid, "")):
            yield from own.quotas
        account = self.associations.get((holder.account, "", ""))
        while account:
            yield from (quota for quota in account.quotas if quota.kind == "all")
            account = self.associations.get((account.parent, "", ""))


def parse(output: str) -> Limits:
    associations, all_qos = {}, {}
    for line in output.splitlines():
        if match := re.match(r"ClusterName=\S+ Account=(.*?) UserName=(?:(\S*)\((-?\d+)\))? Partition=(\S*) ", line):
            account, user, uid, partition = match.groups("")
            parent = re.search(r" ParentAccount=(?:(.*?)\(\d+\))? ", line)
            quotas = list(_quotas(line, f"user {user} in account {account}" if user else f"account {account}"))
            associations[account, uid, partition] = Association((parent and parent[1]) or "", quotas)
        elif match := re.match(r"QOS=(.*?)\(\d+\) ", line):
            all_qos[match[1]] = _qos(match[1], line)
    if not associations:
        raise ValueError(f"{output[:80]!r} has no association")
    return Limits(associations, all_qos)


def _qos(name: str, line: str) -> Qos:
    own, _accounts_start, rest = line.partition(" Account Limits")
    by_holder = {}
    for kind, text in zip(("account", "user"), rest.split(" User Limits", 1)):
        for holder, fields in re.findall(r"([^\s={}]+)=\{(.*?)\}", text):
            key = holder.rpartition("(")[2].rstrip(")")  # newer versions write a user as name(ID)
            by_holder[kind, key] = list(_quotas(fields, f"{kind} {holder} in QOS {name}"))
    return Qos(list(_quotas(own, f"QOS {name}")), by_holder)


def _quotas(text: str, subject: str) -> Iterator[Quota]:
    """A value is `limit(used)`, with N for no limit; a TRES value is a list of `name=` such values."""
    for name, value in _FIELD.findall(text):
        amounts = f"job={value}" if "Jobs" in name else value
        for resource, limit, used in re.findall(r"(?:^|,)(job|cpu|node)=(\d+)(?:\((\d+)\))?", amounts):
            yield Quota(subject, _KINDS[name], resource, int(limit), int(used or 0))
