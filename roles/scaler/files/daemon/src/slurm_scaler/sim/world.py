"""The real daemon among simulated services."""

from __future__ import annotations

import itertools

from ..cloud.model import Flavor, Group
from ..config import Settings
from ..daemon import Daemon
from ..slurm.model import Config, Shape
from ..state import VolatileStore
from .clock import SimulatedClock
from .cloud import SimulatedGroup, Switches
from .scheduler import SimulatedSlurm

FEATURE = "burst"
FLAVOR = Flavor(cpus=4, memory=16384)


class SimulatedMachines:
    """Servers that join Slurm after `boot_seconds`. Like a real subnet, it hands out freed addresses again."""

    def __init__(self, clock: SimulatedClock, slurm: SimulatedSlurm) -> None:
        self.boot_seconds: float | None = 60  # None: they never join
        self.shape = Shape(FLAVOR.cpus, 15800, features=frozenset([FEATURE]))
        self.running: dict[str, tuple[str, str]] = {}  # host name and address, by server ID
        self._clock = clock
        self._slurm = slurm

    def boot(self, server_id: str, hostname: str) -> str:
        taken = {address for _hostname, address in self.running.values()}
        addresses = (f"10.0.{number // 256}.{number % 256}" for number in itertools.count(10))
        address = next(address for address in addresses if address not in taken)
        self.running[server_id] = (hostname, address)

        def join() -> None:
            if server_id in self.running:
                self._slurm.register(hostname, address, self.shape)

        if self.boot_seconds is not None:
            self._clock.call_later(self.boot_seconds, join)
        return address

    def destroy(self, server_id: str) -> None:
        self._slurm.switch_off(self.running.pop(server_id)[0])


class World:
    def __init__(self, settings: Settings, minimum: int = 0, maximum: int = 8, switches: Switches = Switches()) -> None:
        self.settings = settings
        self.clock = SimulatedClock()
        config = Config(max_node_count=2 * maximum + 16)
        self.slurm = SimulatedSlurm(self.clock, settings.slurm.variable_partition, FEATURE, config)
        self.machines = SimulatedMachines(self.clock, self.slurm)
        group = Group(settings.as_.group, minimum, maximum, minimum, configuration_id="c1", configuration_name="node")
        self.cloud = SimulatedGroup(group, FLAVOR, self.clock.cloud_time, self.machines, switches)
        self.store = VolatileStore()
        self.daemon = self.new_daemon()

    def new_daemon(self, host: str = "master") -> Daemon:
        return Daemon(self.settings, self.slurm, self.cloud, self.clock, self.store, host)

    def run(self, seconds: float) -> None:
        until = self.clock.monotonic() + seconds
        while self.clock.monotonic() < until:
            self.daemon.step()
