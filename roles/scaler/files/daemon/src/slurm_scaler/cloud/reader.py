"""Puts one whole look at the cloud together from pages and batches, or fails."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable

from .connection import CloudError
from .model import Cloud, Flavor, Fleet, Instance, Server

log = logging.getLogger(__name__)

_SERVERS_PER_CALL = 100


class FleetReader:
    def __init__(self, cloud: Cloud, page_size: int) -> None:
        self._cloud = cloud
        self._page_size = page_size
        self._flavors: dict[str, Flavor | None] = {}  # a scaling configuration never changes
        self.calls: Counter[str] = Counter()  # by API, since the last read began

    def read(self) -> Fleet:
        self.calls.clear()
        instances = self._instances()
        servers = self.servers(instance.id for instance in instances if instance.id)
        group = self._cloud.group()  # last, so that `scaling` is no older than the list
        return Fleet(group, instances, servers, self._flavor(group.configuration_id))

    def servers(self, ids: Iterable[str]) -> dict[str, Server | None]:
        wanted = sorted(set(ids))
        found: dict[str, Server | None] = {}
        for start in range(0, len(wanted), _SERVERS_PER_CALL):
            self.calls["servers"] += 1
            found.update(self._cloud.servers(wanted[start : start + _SERVERS_PER_CALL]))
        return found

    def launch_failure(self, since: float | None) -> str | None:
        try:
            return self._cloud.launch_failure(since)
        except CloudError:
            return None  # keys may not be allowed to read the log; then a stuck launch is known by its age

    def _instances(self) -> list[Instance]:
        self.calls["instances"] += 1
        total, instances = self._cloud.instance_page(0, self._page_size)
        while len(instances) < total:
            self.calls["instances"] += 1
            total_now, page = self._cloud.instance_page(len(instances), self._page_size)
            if total_now != total or not page:
                raise CloudError("the group changed between two pages of its list")
            instances += page
        ids = [instance.id for instance in instances if instance.id]
        if len(instances) != total or len(set(ids)) != len(ids):
            raise CloudError("the pages of the group's list do not add up")
        return instances

    def _flavor(self, configuration_id: str) -> Flavor | None:
        if configuration_id and configuration_id not in self._flavors:
            try:
                self._flavors[configuration_id] = self._cloud.flavor(configuration_id)
            except CloudError as error:
                if not error.refused:
                    raise
                log.warning("cannot read the group's flavour, so slurm.cpu and slurm.memory stand in: %s", error)
                self._flavors[configuration_id] = None
        return self._flavors.get(configuration_id)
