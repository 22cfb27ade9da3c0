"""Takes the snapshot that a round is planned from."""

from __future__ import annotations

from dataclasses import replace

from .clock import Clock
from .cloud.model import Cloud
from .cloud.reader import FleetReader
from .planning import marks
from .planning.snapshot import Snapshot
from .slurm.model import Slurm
from .state import Memory


class Observer:
    def __init__(self, slurm: Slurm, cloud: Cloud, clock: Clock, host: str, partition: str, page_size: int) -> None:
        self._slurm = slurm
        self._reader = FleetReader(cloud, page_size)
        self._clock = clock
        self._host = host
        self._partition = partition

    def look(self, memory: Memory) -> Snapshot:
        """Raises rather than return part of the truth."""
        fleet = self._reader.read()  # the slow side first, so that Slurm's side is fresh
        cluster = self._slurm.read()
        now = self._clock.now()
        features = None
        if self._partition in cluster.partitions:
            features = self._slurm.partition_features(cluster.config, self._partition)

        # A server that has left the list counts as gone only when ECS says so.
        once_ours = {*memory.removed_at, *filter(None, map(marks.instance_of, cluster.nodes.values()))}
        unlisted = once_ours - {instance.id for instance in fleet.instances}
        fleet = replace(fleet, servers={**fleet.servers, **self._reader.servers(unlisted)})
        return Snapshot(now, self._host, cluster, fleet, features)
