"""Takes the snapshot that a round is planned from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import Cloud, Fleet, Server
from .cloud.reader import FleetReader
from .config import Settings
from .planning import marks
from .planning.saved_state import SavedState
from .planning.snapshot import Snapshot
from .slurm.model import Cluster, Slurm
from .state import Store

# Without one pool, its booting nodes would be launched again in another. So a temporary error is first retried.
_FAILED_READS_BEFORE_SKIPPING_A_POOL = 3


@dataclass
class SnapshotReader:
    slurm: Slurm
    clouds: Mapping[str, Cloud]
    clock: Clock
    store: Store
    host: str
    settings: Settings
    find_other_scaler: Callable[[], str | None]
    slurm_seconds: float = 0  # of the last snapshot

    def __post_init__(self) -> None:
        self._pools, page_size = self.settings.all_pools, self.settings.as_.list_instance_limit
        self._readers = {name: FleetReader(self.clouds[name], self.clock, page_size) for name in self._pools}
        self._failed_reads: Counter[str] = Counter()  # in a row, by pool

    @property
    def cloud_calls(self) -> int:
        """Of the last snapshot, to the API that it called most."""
        calls: Counter[str] = sum((reader.calls for reader in self._readers.values()), Counter())
        return max(calls.values(), default=1)

    def take_snapshot(self, saved: SavedState) -> Snapshot:
        """Raises if Slurm or every pool cannot be read."""
        clock_error = self.clock.now() - saved.steady_time(self.clock)
        fleets, servers, unread = self._read_pools(saved, clock_error)  # the cloud is slow, so Slurm is read last

        started = self.clock.monotonic()
        cluster = self.slurm.read()
        now, self.slurm_seconds = self.clock.now(), self.clock.monotonic() - started
        clock_error = now - saved.steady_time(self.clock)
        features = partition_features(self.slurm, cluster, {pool.partition or "" for pool in self._pools.values()})

        listed = {instance.id for fleet in fleets.values() for instance in fleet.instances}
        unlisted, presumed_gone = _past_members(cluster, saved, listed)
        servers.update(self._readers[next(iter(fleets))].servers(unlisted, presumed_gone))
        controls, other_scaler = self.store.controls(), self.find_other_scaler()
        monotonic = self.clock.monotonic()
        return Snapshot(
            now, self.host, cluster, fleets, features, servers, controls, other_scaler, clock_error, unread, monotonic
        )

    def _read_pools(
        self, saved: SavedState, clock_error: float
    ) -> tuple[dict[str, Fleet], dict[str, Server | None], dict[str, CloudError]]:
        fleets, unread = {}, {}
        servers: dict[str, Server | None] = {}
        for name, reader in self._readers.items():
            known = saved.of(self._pools[name].group)
            below_desired_since, is_new = known.launches.below_desired_since, known.used_by_others is None
            try:
                fleets[name], found = reader.read(below_desired_since and below_desired_since + clock_error, is_new)
            except CloudError as error:
                self._failed_reads[name] += 1
                temporary = not error.refused or error.group_is_busy
                if temporary and self._failed_reads[name] < _FAILED_READS_BEFORE_SKIPPING_A_POOL:
                    raise
                unread[name] = error
            else:
                servers.update(found)
                del self._failed_reads[name]
        if not fleets:
            raise next(iter(unread.values()))
        return fleets, servers, unread


def _past_members(cluster: Cluster, saved: SavedState, listed: Container[str | None]) -> tuple[set[str], set[str]]:
    """They count as gone only when ECS says so. Also returns those whose absence would be no surprise."""
    removed = saved.being_removed
    once_ours, presumed_gone = set(removed), set(removed)
    for node in cluster.nodes.values():
        if (node.extra or node.reason) and node.dynamic and (instance_id := marks.instance_of(node)):
            once_ours.add(instance_id)
            if {"DOWN", "NOT_RESPONDING"} <= node.state and node.name not in cluster.occupied:
                presumed_gone.add(instance_id)
    return {key for key in once_ours if key not in listed}, presumed_gone


def partition_features(slurm: Slurm, cluster: Cluster, partitions: Iterable[str]) -> dict[str, tuple[str, ...] | None]:
    return {
        name: slurm.partition_features(cluster.config, name) if name in cluster.partitions else None
        for name in partitions
    }
