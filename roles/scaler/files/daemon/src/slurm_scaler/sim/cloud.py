"""A scaling group that behaves as those of Huawei Cloud do when nothing goes wrong."""

from __future__ import annotations

import random
import string
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..cloud.connection import CloudError
from ..cloud.model import Flavor, Group, Instance, Server
from .clock import Timers


@dataclass(frozen=True)
class Delays:
    """In seconds."""

    activity_start: float = 8
    launch: float = 30
    removal: float = 20
    health_check: float = 300


class Machines(Protocol):
    """Starts and stops what runs on the servers."""

    def boot(self, server_id: str, hostname: str) -> str:
        """Returns the server's private address."""

    def destroy(self, server_id: str) -> None: ...


class SimulatedGroup:
    """Every launch succeeds. Like the real group, it refuses changes during a scaling activity."""

    def __init__(
        self, group: Group, flavor: Flavor, timers: Timers, machines: Machines, delays: Delays, seed: int | None = 0
    ) -> None:
        self.state = group
        self.instances: dict[str, Instance] = {}
        self.all_servers: dict[str, Server] = {}
        self.policies: dict[str, bool] = {}  # whether each is enabled
        self.last_activity: tuple[float, str | None] = (0, None)  # when it ended, and why it failed
        self._flavors = {group.configuration_id: flavor}
        self._timers = timers
        self._machines = machines
        self._delays = delays
        self._random = random.Random(seed)
        self._settle_soon()

    def group(self) -> Group:
        return self.state

    def instance_page(self, start: int, limit: int) -> tuple[int, list[Instance]]:
        page = list(self.instances.values())[start : start + limit]
        return len(self.instances), [replace(row, id=None) if row.life_cycle == "PENDING" else row for row in page]

    def servers(self, ids: Sequence[str], presumed_gone: Collection[str] = ()) -> dict[str, Server | None]:
        return {key: self.all_servers.get(key) for key in ids}

    def flavor(self, configuration_id: str) -> Flavor:
        return self._flavors[configuration_id]

    def enabled_policies(self) -> list[str]:
        return [name for name, enabled in self.policies.items() if enabled]

    def launch_failure(self, since: float | None) -> str | None:
        return None

    def has_launched(self) -> bool:
        return bool(self.last_activity[0])

    def set_enabled(self, enabled: bool) -> None:
        self.state = replace(self.state, status="INSERVICE" if enabled else "PAUSED")
        self._settle_soon()

    def set_desired(self, number: int) -> None:
        if number != self.state.desired:
            self._check_resize(number)
            self.state = replace(self.state, desired=number)
            self._settle_soon()

    def set_protection(self, ids: Sequence[str], protected: bool) -> None:
        self._require_no_activity()
        self._update(ids, protected=protected)

    def remove(self, ids: Sequence[str]) -> None:
        self._require_no_activity()
        self._lower_desired(len(ids))
        self._start_removal(ids, lambda instance: self._destroy(instance.key))

    def report_workload(self, value: int, at: float, shortfall: int | None = None) -> None:
        pass

    def _check_resize(self, number: int) -> None:
        if self.state.enabled:
            self._require_no_activity()

    def _require_no_activity(self) -> None:
        if self.state.scaling:
            raise CloudError(
                "the simulated scaling group is busy, as real ones often are; no action is needed", 400, "AS.0003"
            )

    def _lower_desired(self, count: int) -> None:
        self.state = replace(self.state, desired=max(self.state.desired - count, self.state.minimum))

    def _settle_soon(self) -> None:
        self._timers.call_later(self._delays.activity_start, self._settle)

    def _settle(self) -> None:
        if self.state.enabled and not self.state.scaling and self.state.desired > len(self.instances):
            self._start_launch(self.state.desired - len(self.instances), self._end_activity)

    def _start_launch(self, count: int, at_end: Callable[[], None]) -> None:
        self.state = replace(self.state, scaling=True)
        pending = Instance(None, "", "PENDING", configuration_id=self.state.configuration_id)
        ids = [self._launch(replace(pending, name=self._new_name())) for _index in range(count)]

        def finish() -> None:
            self._update(ids, life_cycle="INSERVICE")
            at_end()

        self._timers.call_later(self._delays.launch, finish)

    def _new_name(self) -> str:
        suffix = "".join(self._random.choices(string.ascii_uppercase + string.digits, k=8))
        return f"{self.state.configuration_name}_{suffix}"

    def _hostname_of(self, name: str) -> str:
        return name.replace("_", "-").lower()

    def _launch(self, instance: Instance) -> str:
        server_id = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        hostname = self._hostname_of(instance.name)
        address = self._machines.boot(server_id, hostname)
        self.all_servers[server_id] = Server(server_id, instance.name, hostname, frozenset([address]))
        self.instances[server_id] = replace(instance, id=server_id, joined_at=int(self._timers.now()))
        return server_id

    def _start_removal(self, ids: Sequence[str], delete_server: Callable[[Instance], None]) -> None:
        self.state = replace(self.state, scaling=True)
        self._update(ids, life_cycle="REMOVING")

        def finish() -> None:
            for instance_id in ids:
                if instance := self.instances.pop(instance_id, None):
                    delete_server(instance)
            self._end_activity()

        self._timers.call_later(self._delays.removal, finish)

    def _destroy(self, server_id: str) -> None:
        if self.all_servers.pop(server_id, None):
            self._machines.destroy(server_id)

    def _end_activity(self) -> None:
        self.last_activity = (self._timers.now(), None)
        self.state = replace(self.state, scaling=False)
        self._settle_soon()

    def _update(self, ids: Sequence[str], **changes: Any) -> None:
        for key in self.instances.keys() & ids:
            self.instances[key] = replace(self.instances[key], **changes)
