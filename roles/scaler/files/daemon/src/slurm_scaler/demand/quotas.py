"""Spends accounting limits and licences on waiting jobs, so that none buys a node that it could not start on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from ..slurm.limits import Limits, Quota
from ..slurm.model import Partition, WaitingJob
from .rooms import Room


class Budget:
    def __init__(self, limits: Limits, licences: Mapping[str, int]) -> None:
        self._limits = limits
        self._licences = dict(licences)
        self._spent: Counter[Quota] = Counter()
        self._nodes: dict[Quota, set[Room]] = defaultdict(set)  # jobs that share a node count it once

    def applies_to(self, job: WaitingJob, partition: Partition) -> bool:
        return bool(job.licences or self._limits.quotas_of(job.holder, partition.name, partition.qos))

    def runs_out_for(self, job: WaitingJob, partition: Partition) -> bool:
        quotas = self._limits.quotas_of(job.holder, partition.name, partition.qos)
        return bool(job.licences) or any(not quota.per_job for quota in quotas)

    def spend(self, job: WaitingJob, partition: Partition, rooms: Collection[Room], cpus: int) -> str | None:
        """Spends nothing, and says why, if the job would pass a limit."""
        for name, count in job.licences:
            if count > self._licences.get(name, 0):
                return f"it waits for licence {name}"
        asked = {}
        for quota in self._limits.quotas_of(job.holder, partition.name, partition.qos):
            nodes = sum(quota.per_job or room not in self._nodes[quota] for room in rooms)
            asked[quota] = {"job": 1, "cpu": cpus, "node": nodes}[quota.resource]
            if quota.used + self._spent[quota] + asked[quota] > quota.limit:
                return f"it would pass {quota}"
        for name, count in job.licences:
            self._licences[name] -= count
        for quota, amount in asked.items():
            if not quota.per_job:
                self._spent[quota] += amount
                self._nodes[quota].update(rooms if quota.resource == "node" else ())
        return None
