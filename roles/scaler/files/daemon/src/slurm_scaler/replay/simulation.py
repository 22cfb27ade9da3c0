"""The cluster and the cloud that a history is replayed on, and the hours billed for each server."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..cloud.model import Flavor, Group
from ..errors import ScalerError
from ..planning import shape, weights
from ..planning.rules import PoolRules, Rules
from ..sim.clock import SimulatedClock
from ..sim.cloud import Delays, SimulatedGroup
from ..sim.placement import could_run
from ..sim.queue import JobSpec
from ..sim.scheduler import SimulatedSlurm
from ..slurm.model import Config, Node, Request, Shape
from . import fitting
from .backlog import ReplayedSlurm
from .jobs import MAX_CPUS

_NO_MAXIMUM = MAX_CPUS


@dataclass(frozen=True)
class Conditions:
    """What the config file does not tell."""

    boot_seconds: float
    removal_seconds: float = Delays.removal
    stable_nodes: int = 0
    max_nodes: Mapping[str, int] = field(default_factory=dict)  # by pool


@dataclass
class BilledMachines:
    clock: SimulatedClock
    slurm: SimulatedSlurm
    node: Shape
    weight: int
    boot_seconds: float
    launches: int = 0
    running: dict[str, tuple[str, float]] = field(default_factory=dict)  # host name and launch time, by server ID
    seconds_of_deleted: float = 0

    @property
    def node_hours(self) -> float:
        now = self.clock.now()
        return (self.seconds_of_deleted + sum(now - since for _name, since in self.running.values())) / 3600

    def boot(self, server_id: str, hostname: str) -> str:
        self.launches += 1
        self.running[server_id] = (hostname, self.clock.now())
        self.clock.call_later(self.boot_seconds, lambda: self._join(server_id, hostname))
        return hostname

    def destroy(self, server_id: str) -> None:
        hostname, since = self.running.pop(server_id)
        self.seconds_of_deleted += self.clock.now() - since
        self.slurm.switch_off(hostname)

    def _join(self, server_id: str, hostname: str) -> None:
        if server_id in self.running:
            self.slurm.register(hostname, hostname, self.node, weight=self.weight)


class Simulation:
    """Nodes join each partition by a feature of its own name. Stable nodes are like the first pool's."""

    def __init__(self, rules: Rules, conditions: Conditions) -> None:
        self.clock = SimulatedClock()
        self._pools = rules.pools
        self._partitions = rules.partitions
        config = Config(max_node_count=2 * _NO_MAXIMUM * (len(rules.pools) + 1), gres_types=frozenset(["gpu"]))
        self._maximums = {pool.name: conditions.max_nodes.get(pool.name, _NO_MAXIMUM) for pool in rules.pools}
        cpus = conditions.stable_nodes * rules.pools[0].cpus + sum(p.cpus * self._maximums[p.name] for p in rules.pools)
        features = {name: name for name in rules.partitions}
        self.slurm = ReplayedSlurm(self.clock, features, config, cpus, self._pools_for)
        self.delays = Delays(0, min(Delays.launch, conditions.boot_seconds), conditions.removal_seconds)
        self.machines: dict[str, BilledMachines] = {}
        self.clouds: dict[str, SimulatedGroup] = {}
        for seed, pool in enumerate(rules.pools):
            node, weight = _node_of(pool), weights.of_pool(pool, rules, weights.DEFAULT)
            machines = BilledMachines(self.clock, self.slurm, node, weight, conditions.boot_seconds)
            self.machines[pool.name] = machines
            group = Group(f"group-{pool.name}", 0, self._maximums[pool.name], 0)
            group = replace(group, configuration_id="only", configuration_name=f"node{seed}")
            flavor = _flavor_of(pool)
            self.clouds[pool.name] = SimulatedGroup(group, flavor, self.clock, machines, self.delays, seed)
        for number in range(conditions.stable_nodes):
            self.slurm.register(f"stable-{number}", "", _node_of(rules.pools[0]), dynamic=False)
        self.stable = dict(self.slurm.records)

    def place(self, request: Request, own: str) -> tuple[Request, str] | None:
        """What to submit, and to which partition: its own if a pool serves that, else the cheapest that can run it."""
        for partition in self._served_as(own) or self._partitions:
            for each in (fitting.on_its_own_nodes(request, self._shapes_in([partition])), request):
                if each and self._could_run(each, partition):
                    return each, partition
        return None

    def why_no_place(self, request: Request, own: str) -> str:
        meant = self._served_as(own)
        pools = f"the nodes of partition {meant[0]}" if meant else "the pools' nodes"
        return fitting.why_not(request, self._shapes_in(meant or self._partitions), pools)

    def _served_as(self, own: str) -> list[str]:
        meant = [name for name in self._partitions if name == own or (own.endswith("+") and name.startswith(own[:-1]))]
        if len(meant) > 1:
            raise ScalerError(f"sacct has truncated Partition to {own}, which is {' or '.join(meant)}; run it with -P")
        return meant

    def _shapes_in(self, partitions: Sequence[str]) -> list[Shape]:
        return [self.machines[pool.name].node for pool in self._pools if pool.partition in partitions]

    def _could_run(self, request: Request, partition: str) -> bool:
        nodes = [node for node in self.stable.values() if partition in node.partitions]
        for pool in self._pools:
            if pool.partition == partition:
                nodes += self._empty_nodes(pool, request.tasks)
        return could_run(request, nodes)

    def _pools_for(self, spec: JobSpec) -> tuple[object, ...]:
        """Its partition, and of each pool whether that could run one task of it, and the whole job."""
        one_task = spec.request._replace(tasks=1, min_nodes=1)
        requests = itertools.product(self._pools, (one_task, spec.request))
        return (spec.partition, *(could_run(each, self._empty_nodes(pool, each.tasks)) for pool, each in requests))

    def _empty_nodes(self, pool: PoolRules, at_most: int) -> list[Node]:
        node = Node("", self.machines[pool.name].node, frozenset(), frozenset())
        return [node] * min(self._maximums[pool.name], at_most)


def _flavor_of(pool: PoolRules) -> Flavor:
    """The planner allows for the kernel's share, and must come to the memory that the nodes are to have."""
    node = _node_of(pool)
    flavor = Flavor(node.cpus, node.memory)
    while (lacking := node.memory - shape.expected(pool, flavor, None).memory) > 0:
        flavor = Flavor(node.cpus, flavor.memory + lacking)
    return flavor


def _node_of(pool: PoolRules) -> Shape:
    declared = shape.expected(pool, None, None)
    gpus = tuple(each for each in declared.gres if each.name == "gpu")
    return replace(declared, features=frozenset([pool.partition]), gres=gpus)
