"""Seeded histories of the real loop under faults, with the promises that must hold in every one."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, cast

from ..cloud.model import Cloud
from ..config import Settings
from ..daemon import Daemon
from ..planning import marks, placeholders
from ..slurm.gres import Gres
from ..slurm.model import Node, Request, Reservation, Shape, Slurm
from ..state import Orders
from .cloud import SimulatedGroup, Switches
from .faults import CLOUD_ERRORS, SLURM_ERRORS, Killed, Unreliable, Weather
from .world import World

_STORM_SECONDS = 900
_CALM_SECONDS = 4 * 3600
_MAXIMUM = 6
_SHARED: dict[str, Any] = {
    "user": {"ak": "unused", "sk": "unused", "project": "p"},
    "as": {"endpoint": "http://127.0.0.1:1", "list-instance-limit": 3, "delete-instance-limit": 4},
    "slurm": {
        "variable-partition": "burst",
        "stable-nodes": "stable",
        "scale-in-time": 60,
        "register-timeout-minutes": 3,
        "down-timeout-minutes": 2,
    },
    "daemon": {"round-period": 15, "glance-period": 15},
}
ONE_POOL = Settings.model_validate(
    {**_SHARED, "as": {**_SHARED["as"], "group": "g"}, "slurm": {**_SHARED["slurm"], "cpu": 4}}
)
_POOLS = {
    "spot": {"group": "g1", "cpu": 4, "price": 1},
    "steady": {"group": "g2", "cpu": 4, "price": 3, "spare-nodes": 1},
    "gpu": {"group": "g3", "cpu": 8, "gres": "gpu:2", "price": 9},
}
# Odd seeds have pools, with the GPUs in the same partition or in one of their own.
_SETTINGS = [
    ONE_POOL,
    Settings.model_validate({**_SHARED, "pools": _POOLS}),
    ONE_POOL,
    Settings.model_validate({**_SHARED, "pools": {**_POOLS, "gpu": {**_POOLS["gpu"], "partition": "gpu"}}}),
]


class BrokenPromiseError(AssertionError):
    pass


class History:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._dice = dice = random.Random(seed)
        switches = Switches(**{field.name: dice.random() < 0.5 for field in fields(Switches)})
        self.world = world = World(_SETTINGS[seed % len(_SETTINGS)], dice.choice([0, 0, 1]), _MAXIMUM, switches)
        world.cloud.reuses_names = dice.random() < 0.3

        def level() -> float:
            return dice.choice([0, 0.005, 0.03])

        self._weathers = [Weather(level() / 3, level(), level(), level() * 2) for _side in range(2)]
        self._slurm = Unreliable(world.slurm, SLURM_ERRORS, self._weathers[0], world.clock, dice, self._ambush)
        self._clouds = {
            name: cast(Cloud, Unreliable(cloud, CLOUD_ERRORS, self._weathers[1], world.clock, dice))
            for name, cloud in world.clouds.items()
        }
        self._stormy = True

        # Too small for most jobs, so that these need the cloud.
        for name, dynamic in (("stable", False), ("stranger", True)):
            world.slurm.register(name, name, Shape(1, 1000, features=world.machines.shape.features), dynamic)
        self._not_ours = {name: _marks_on(world.slurm.records[name]) for name in ("stable", "stranger")}
        self._by_hand = [world.cloud.add_by_hand("by-hand")] if dice.random() < 0.2 else []
        self._operators: dict[str, str] = {}  # server IDs, by the name of a node that was drained or reserved

    def play(self) -> None:
        world, dice = self.world, self._dice
        for _event in range(dice.randint(3, 10)):
            world.clock.call_later(dice.uniform(0, _STORM_SECONDS), self._submit)
        for mishap in dice.sample(self._mishaps(), dice.randint(0, 5)):
            world.clock.call_later(dice.uniform(0, _STORM_SECONDS), mishap)
        self._run(lambda: world.clock.monotonic() > _STORM_SECONDS + 1)
        self._calm_down()
        self._run(lambda: not self._leftovers() or world.clock.monotonic() > _CALM_SECONDS)
        self._promise(not self._leftovers(), f"left over once the faults stopped: {self._leftovers()}")

    def _run(self, until: Callable[[], bool]) -> None:
        world, daemon = self.world, None
        while not until():
            slurm = cast(Slurm, self._slurm)
            daemon = daemon or Daemon(world.settings, slurm, self._clouds, world.clock, world.store, "master")
            try:
                daemon.step()
            except Killed:
                daemon = None
                world.clock.sleep(5)
            self._check_promises()

    def _check_promises(self) -> None:
        slurm, cloud = self.world.slurm, self.world.cloud
        self._promise(not slurm.killed, f"jobs {slurm.killed} were killed")
        for group in self.world.clouds.values():
            self._promise(max(len(group.instances), group.state.desired) <= _MAXIMUM, "the maximum was passed")
        for name, before in self._not_ours.items():
            self._promise(name in slurm.records and _marks_on(slurm.records[name]) == before, f"{name} was touched")
        for key in self._by_hand:
            self._promise(key in cloud.instances and not cloud.instances[key].protected, "by-hand was touched")
        for name, key in self._operators.items():
            kept = (
                key in self.world.machines.running and name in slurm.records and not marks.hold_on(slurm.records[name])
            )
            self._promise(kept, f"{name}, which an operator holds, was touched")

    def _leftovers(self) -> list[str]:
        slurm, clouds = self.world.slurm, self.world.clouds
        real = [node for node in slurm.records.values() if not placeholders.is_placeholder(node)]
        found = {
            "jobs": bool(slurm.jobs),
            "nodes": len(real) != sum(map(self._floor, clouds)) + len(self._not_ours),
            "nodes out of service": any(node.drained or not node.up for node in real),
            "placeholders": len(slurm.records) - len(real) != _MAXIMUM * len(clouds),
        }
        for name, cloud in clouds.items():
            group, floor = cloud.state, self._floor(name)
            configurations = {row.configuration_id for row in cloud.instances.values() if not row.added_by_hand}
            found[f"servers {name}"] = len(cloud.all_servers) != floor or group.desired != floor or group.scaling
            found[f"outdated servers {name}"] = not configurations <= {group.configuration_id}
            found[f"a disabled group {name}"] = not group.enabled
        return [name for name, present in found.items() if present]

    def _floor(self, pool: str) -> int:
        cloud = self.world.clouds[pool]
        by_hand = len(self._by_hand) if cloud is self.world.cloud else 0
        return max(cloud.state.minimum, by_hand + self.world.settings.all_pools[pool].spare_nodes)

    def _promise(self, kept: bool, otherwise: str) -> None:
        if not kept:
            raise BrokenPromiseError(f"history {self._seed}, at {self.world.clock.monotonic():.0f} s: {otherwise}")

    def _submit(self) -> None:
        width = self._dice.choice([1, 1, 1, 2, 4])
        shared = self._dice.choice([0, 4000])
        request = Request(tasks=width, cpus_per_task=2, min_nodes=width, max_nodes=width, memory_per_node=shared)
        gpu_pool, partition = self.world.settings.all_pools.get("gpu"), ""
        if gpu_pool and self._dice.random() < 0.3:
            request, partition = request._replace(gres_per_node=(Gres("gpu"),)), gpu_pool.partition or ""
        self.world.slurm.submit(request, self._dice.uniform(10, 240), partition)

    def _ambush(self, method: str, call_fields: dict[str, Any]) -> None:
        """The worst moments: a job just before a drain, and a late node just after it has been given up on."""
        if not self._stormy:
            return
        if call_fields.get("state") == "drain" and self._dice.random() < 0.3:
            self._revive_dead_nodes()
            self._submit()
        if method == "read" and self._dice.random() < 0.1:
            self._revive_dead_nodes()

    def _revive_dead_nodes(self) -> None:
        world = self.world
        for pool, cloud in world.clouds.items():
            for key, instance in cloud.instances.items():
                overdue = world.clock.cloud_time.now() - (instance.joined_at or 0) > 180
                if overdue and instance.life_cycle == "INSERVICE" and key in world.machines.running:
                    hostname, address = world.machines.running[key]
                    if hostname not in world.slurm.records or world.slurm.records[hostname].down:
                        world.slurm.register(hostname, address, world.machines_of[pool].shape)

    def _mishaps(self) -> list[Callable[[], None]]:
        world, dice = self.world, self._dice

        def for_a_while(target: object, name: str, value: object) -> Callable[[], None]:
            def begin() -> None:
                usual = getattr(target, name)
                setattr(target, name, value)
                world.clock.call_later(dice.uniform(60, 400), lambda: setattr(target, name, usual))

            return begin

        def outage(weather: Weather) -> Callable[[], None]:
            return lambda: setattr(weather, "outage_until", world.clock.monotonic() + dice.uniform(30, 400))

        def new_image(cloud: SimulatedGroup) -> None:
            cloud.state = replace(cloud.state, configuration_id="c2")

        return [
            *(for_a_while(cloud, "stock", dice.choice([0, 0, 1, 2])) for cloud in world.clouds.values()),
            for_a_while(dice.choice(list(world.machines_of.values())), "boot_seconds", None),
            partial(new_image, dice.choice(list(world.clouds.values()))),
            *[self._reclaim_spot_servers] * (len(world.clouds) - 1),
            *map(outage, self._weathers),
            lambda: setattr(world.clock, "error", dice.choice([-600, -120, 120, 600])),
            *(partial(self._on_some_node, act) for act in (self._lose, *[self._crash] * 3, self._hold, self._suspend)),
        ]

    def _on_some_node(self, act: Callable[[str, Node], None]) -> None:
        world = self.world
        named = (
            (key, world.slurm.records.get(hostname)) for key, (hostname, _address) in world.machines.running.items()
        )
        free = [
            (key, node)
            for key, node in named
            if node and node.up and not node.drained and key not in (*self._by_hand, *self._operators.values())
        ]
        if free:
            act(*self._dice.choice(free))

    def _reclaim_spot_servers(self) -> None:
        """Several at once, whether they are booting, busy or being removed."""
        for key in list(self.world.cloud.all_servers):
            if key not in (*self._by_hand, *self._operators.values()) and self._dice.random() < 0.7:
                self._lose(key)

    def _lose(self, key: str, _node: Node | None = None) -> None:
        killed = list(self.world.slurm.killed)
        next(cloud for cloud in self.world.clouds.values() if key in cloud.all_servers).delete_server(key)
        self.world.slurm.killed = killed  # not the scaler's doing

    def _crash(self, _key: str, node: Node) -> None:
        self.world.slurm.switch_off(node.name, by_accident=True)

    def _hold(self, key: str, node: Node) -> None:
        # Slurm cannot drain on a condition, so an operator who acts in the instant before we do is not simulated.
        if node.cpus_used:
            self._operators[node.name] = key
            if self._dice.random() < 0.5:
                self.world.slurm.update_nodes([node.name], state="drain", reason="an operator's")
            else:
                self.world.slurm.reservations.append(Reservation("r", frozenset([node.name]), active=False))

    def _suspend(self, _key: str, node: Node) -> None:
        for job in self.world.slurm.jobs.values():
            if job.state == "RUNNING" and node.name in job.shares:
                self.world.slurm.suspend(job)

    def _calm_down(self) -> None:
        """The faults stop, and the operator tidies up: nothing more than that."""
        world = self.world
        self._stormy = False
        for weather in self._weathers:
            vars(weather).update(vars(Weather()))
        for pool, cloud in world.clouds.items():
            cloud.stock, world.machines_of[pool].boot_seconds = None, 60
        world.slurm.reservations.clear()
        world.slurm.update_nodes(list(self._operators), state="resume")
        self._operators.clear()
        for job in [job for job in world.slurm.jobs.values() if job.state == "SUSPENDED"]:
            world.slurm.cancel(job)
        # Once, when the storm's last dud has timed out, which takes longer on a master whose clock is behind.
        world.clock.call_later(400 + max(-world.clock.error, 0), self._lift_protected_mode)

    def _lift_protected_mode(self) -> None:
        if any(group.brakes.protected_because for group in self.world.store.load().groups.values()):
            self.world.store.given = Orders(resumed_at=self.world.clock.now())


def _marks_on(node: Node) -> Node:
    return replace(node, cpus_used=0, memory_used=0, last_busy_at=None)
