"""Counts waiting jobs against accounting limits and licences, so that no node is launched for a blocked job."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property

from ..slurm.limits import Measure, Quota, Scope
from ..slurm.model import Cluster, Partition, WaitingJob
from .capacity import NodeCapacity

_UNLIMITED_MINUTES = 2**32 - 1  # what Slurm counts for a job without a time limit


class Budget:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._limits = cluster.limits
        self._safe = cluster.config.safe_limits
        self._licences = dict(cluster.free_licences)
        self._spent: Counter[Quota] = Counter()
        self._nodes: dict[Quota, set[NodeCapacity]] = defaultdict(set)  # jobs that share a node count it once

    def applies_to(self, job: WaitingJob, partition: Partition) -> bool:
        if not self._limits.associations:
            return bool(job.licences)
        return bool(job.licences or self._limits.quotas_of(job.holder, partition.name, partition.qos))

    def runs_out_for(self, job: WaitingJob, partition: Partition) -> bool:
        quotas = self._limits.quotas_of(job.holder, partition.name, partition.qos)
        return bool(job.licences) or any(not quota.per_job and self._counts_ahead(quota) for quota in quotas)

    def nodes_left(self, job: WaitingJob, partition: Partition) -> float:
        quotas = self._limits.quotas_of(job.holder, partition.name, partition.qos)
        on_nodes = (quota for quota in quotas if quota.resource == "node" and quota.measure is Measure.HELD)
        return min((quota.limit - quota.used - self._spent[quota] for quota in on_nodes), default=math.inf)

    def spend(
        self, job: WaitingJob, partition: Partition, nodes: Collection[NodeCapacity], held: Counter[str], on_trial: bool
    ) -> str | None:
        """Spends nothing, and says why, if the job would exceed a limit. A job on trial may be larger than a limit."""
        for name, count in job.licences:
            if count > self._licences.get(name, 0):
                return f"it waits for licence {name}"
            held[f"license/{name}"] = count
        # TRESBillingWeights are not read, and a job is billed at least 1.
        held.update(job=1, wall=1, node=len(nodes), billing=1 if partition.weighs_billing else held["cpu"])
        seconds = job.least_time or partition.max_time
        minutes = seconds // 60 if seconds else _UNLIMITED_MINUTES
        asked = {}
        for quota in self._limits.quotas_of(job.holder, partition.name, partition.qos):
            if not held[quota.resource]:
                continue
            if not self._counts_ahead(quota):
                if quota.used >= quota.limit:
                    return f"{quota} is used up"
                continue
            asked[quota] = self._asked(quota, held[quota.resource], nodes, minutes)
            if on_trial and self._may_be_waived(quota, asked[quota]):
                continue
            if quota.used + quota.promised + self._spent[quota] + asked[quota] > quota.limit:
                return f"it would exceed {quota}"
        for name, count in job.licences:
            self._licences[name] -= count
        for quota, amount in asked.items():
            if not quota.per_job:
                self._spent[quota] += amount
                self._nodes[quota].update(nodes if quota.resource == "node" else ())
        return None

    def _may_be_waived(self, quota: Quota, asked: int) -> bool:
        """No ending job would ever make room for it. But a limit of zero, or of minutes, is meant to stop it."""
        return asked > quota.limit > 0 and quota.measure is not Measure.SPENT and not self._spent[quota]

    def _counts_ahead(self, quota: Quota) -> bool:
        """Without AccountingStorageEnforce=safe, any job may start until the last minute has been spent."""
        return self._safe or quota.measure is not Measure.SPENT

    def _asked(self, quota: Quota, amount: int, nodes: Collection[NodeCapacity], minutes: int) -> int:
        if quota.measure is not Measure.HELD:
            return amount * minutes
        if quota.scope is Scope.NODE:
            return amount // len(nodes)
        if quota.resource == "node" and not quota.per_job:
            return sum(node not in self._nodes[quota] and node.name not in self._in_use[quota] for node in nodes)
        return amount

    @cached_property
    def _in_use(self) -> dict[Quota, set[str]]:
        """The nodes that each limit on nodes has counted already."""
        names: dict[Quota, set[str]] = defaultdict(set)
        for job in self._cluster.placed:
            if partition := self._cluster.partitions.get(job.partition):
                for quota in self._limits.quotas_of(job.holder, partition.name, partition.qos):
                    if quota.resource == "node":
                        names[quota].update(job.nodes)
        return names
