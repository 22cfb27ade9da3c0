"""Takes the snapshot that a round is planned from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .clock import Clock
from .cloud.model import Cloud
from .cloud.reader import FleetReader
from .config import Settings
from .planning import marks
from .planning.snapshot import Snapshot
from .slurm.model import Slurm
from .state import Memory, Store


class Observer:
    def __init__(
        self,
        slurm: Slurm,
        cloud: Cloud,
        clock: Clock,
        store: Store,
        host: str,
        settings: Settings,
        find_rival: Callable[[], str | None],
    ) -> None:
        self.slurm_seconds = 0.0  # of the last look
        self._slurm = slurm
        self._reader = FleetReader(cloud, settings.as_.list_instance_limit)
        self._clock = clock
        self._store = store
        self._host = host
        self._partition = settings.slurm.variable_partition
        self._find_rival = find_rival

    @property
    def cloud_calls(self) -> int:
        """Of the last look, to the API that it called most."""
        return max(self._reader.calls.values(), default=1)

    def look(self, memory: Memory) -> Snapshot:
        """Raises rather than return part of the truth."""
        fleet = self._reader.read()  # the slow side first, so that Slurm's side is fresh
        since = memory.brakes.unfilled_since
        failure = self._reader.launch_failure(since) if since or fleet.group.status == "ERROR" else None

        started = self._clock.monotonic()
        cluster = self._slurm.read()
        now, self.slurm_seconds = self._clock.now(), self._clock.monotonic() - started
        features = None
        if self._partition in cluster.partitions:
            features = self._slurm.partition_features(cluster.config, self._partition)

        # A server that has left the list counts as gone only when ECS says so.
        dynamic = (node for node in cluster.nodes.values() if node.dynamic)
        once_ours = {*memory.removed_at, *filter(None, map(marks.instance_of, dynamic))}
        unlisted = once_ours - {instance.id for instance in fleet.instances}
        fleet = replace(fleet, servers={**fleet.servers, **self._reader.servers(unlisted)})
        return Snapshot(now, self._host, cluster, fleet, features, failure, self._store.orders(), self._find_rival())
