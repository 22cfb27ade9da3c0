"""From a load to the workers, concurrency, timeout and instances that serve it.

Azure's inference server handles one request per worker, and never reads the concurrency setting. So the two are
always equal here: concurrency beyond the workers would only lengthen the queue.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Optional

from .._common.declared import Declared
from .._common.errors import RefusalError

DEFAULT_TIMEOUT_MS = 5000
LONGEST_TIMEOUT_MS = {"managed": 180_000, "kubernetes": 300_000, "promptflow": 300_000}

_WORKER_MIB = 45
_USABLE_MEMORY = 0.7
_TIMEOUT_MARGIN = 1.5
_REFUSED_AT_MOST = 0.001
_LARGEST_LOAD = 100_000
_MOST_WORKERS = 2000


def check_range(name: str, value: float | None, lowest: float, highest: float) -> None:
    if value is not None and not lowest <= value <= highest:
        raise ValueError(f"{name} is {value}; it must be from {lowest} to {highest}")


@dataclass(frozen=True)
class Load(Declared):
    seconds_per_request: float
    concurrent_clients: Optional[int] = None
    requests_per_second: Optional[float] = None
    cpu_fraction: float = 1
    model_memory_mib: float = 0
    workers_per_instance: Optional[int] = None
    allow_waiting: bool = True

    def __post_init__(self) -> None:
        if (self.concurrent_clients is None) == (self.requests_per_second is None):
            raise ValueError("give either concurrent_clients or requests_per_second")
        check_range("seconds_per_request", self.seconds_per_request, 0.001, 300)
        check_range("concurrent_clients", self.concurrent_clients, 1, _LARGEST_LOAD)
        check_range("requests_per_second", self.requests_per_second, 0.001, _LARGEST_LOAD)
        check_range("cpu_fraction", self.cpu_fraction, 0.001, 128)
        check_range("model_memory_mib", self.model_memory_mib, 0, 4_000_000)
        check_range("workers_per_instance", self.workers_per_instance, 1, _MOST_WORKERS)


@dataclass(frozen=True)
class Machine(Declared):
    cores: float
    memory_gib: float
    gpus: int = 0
    reserved: bool = True  # Azure holds back a fifth more instances of most sizes, for upgrades

    def __post_init__(self) -> None:
        check_range("cores", self.cores, 0.001, 1000)
        check_range("memory_gib", self.memory_gib, 0.001, 20_000)

    def quota_cores(self, instances: int) -> int:
        return math.ceil((math.ceil(instances * 6 / 5) if self.reserved else instances) * self.cores)


@dataclass(frozen=True)
class Sizing:
    workers: int
    instances: int
    timeout_ms: int
    requests_per_second: float
    p95_seconds: float

    def report(self) -> dict[str, Any]:
        return {
            "request_settings": {
                "max_concurrent_requests_per_instance": self.workers,
                "request_timeout_ms": self.timeout_ms,
            },
            "worker_count": self.workers,
            "instance_count": self.instances,
            "predicted": {
                "requests_per_second": round(self.requests_per_second, 3),
                "p95_seconds": round(self.p95_seconds, 3),
            },
        }


def size(load: Load, machine: Machine | None, kind: str = "managed", min_instances: int = 1) -> Sizing:
    """The fewest instances that serve the load, and then the fewest workers on each."""
    # A managed front end admits twice the concurrency. Kubernetes promises no such thing.
    depth = 2 if load.allow_waiting and kind != "kubernetes" else 1
    most = load.workers_per_instance or _workers_that_fit(load, machine)
    instances = _smallest(min_instances, lambda count: _serves(load, most, count, depth))
    workers = load.workers_per_instance or _smallest(1, lambda count: _serves(load, count, instances, depth))

    seconds, longest = load.seconds_per_request, LONGEST_TIMEOUT_MS[kind]
    if 1000 * seconds * depth > longest:
        mend = "set allow_waiting: false" if 1000 * seconds <= longest else "use a batch endpoint"
        raise RefusalError(
            f"With seconds_per_request {seconds:g}, a request can take {seconds * depth:g} s, "
            f"and the longest timeout is {longest // 1000} s; {mend}"
        )
    timeout_ms = min(max(math.ceil(_TIMEOUT_MARGIN * 2000 * seconds), DEFAULT_TIMEOUT_MS), longest)
    return Sizing(workers, instances, timeout_ms, *_predict(load, workers, instances, depth))


def _workers_that_fit(load: Load, machine: Machine | None) -> int:
    if machine is None:
        raise RefusalError("The instance's cores and memory are not known; set load.workers_per_instance")
    if machine.gpus:
        raise RefusalError("Only you know how many copies of the model fit a GPU; set load.workers_per_instance")
    if load.model_memory_mib + _WORKER_MIB > machine.memory_gib * 1024:
        raise RefusalError(
            f"model_memory_mib is {load.model_memory_mib:g}, and an instance has {machine.memory_gib:g} GiB; "
            "choose a larger one"
        )
    by_cpu = round(machine.cores / load.cpu_fraction, 6)  # 0.3 / 0.1 is just under 3
    by_memory = _USABLE_MEMORY * machine.memory_gib * 1024 / (_WORKER_MIB + load.model_memory_mib)
    return max(1, math.floor(min(by_cpu, by_memory, _MOST_WORKERS)))


def _serves(load: Load, workers: int, instances: int, depth: int) -> bool:
    if load.concurrent_clients:
        return depth * workers * instances >= load.concurrent_clients
    return _chances_of_being_full(load, workers, instances, depth)[-1] <= _REFUSED_AT_MOST


def _chances_of_being_full(load: Load, workers: int, instances: int, depth: int) -> list[float]:
    """Erlang's recursion for an M/M/c/K queue: entry k is the share refused if k requests had room."""
    offered = (load.requests_per_second or 0) * load.seconds_per_request / instances
    chances = [1.0]
    for room in range(1, depth * workers + 1):
        overflow = offered * chances[-1]
        chances.append(overflow / (min(room, workers) + overflow))
    return chances


def _predict(load: Load, workers: int, instances: int, depth: int) -> tuple[float, float]:
    seconds = load.seconds_per_request
    if clients := load.concurrent_clients:
        return min(clients, workers * instances) / seconds, seconds * math.ceil(clients / (workers * instances))
    chances = _chances_of_being_full(load, workers, instances, depth)
    # Steps down to the longest queue that an admitted request finds more often than one time in twenty.
    ahead, share_finding_fewer = depth * workers - 1, 1.0
    while ahead >= workers and (share_finding_fewer := share_finding_fewer * (1 - chances[ahead])) >= 0.95:
        ahead -= 1
    wait = seconds * max(0, ahead - workers + 1) / workers
    return (load.requests_per_second or 0) * (1 - chances[-1]), seconds + wait


def _smallest(lowest: int, enough: Callable[[int], bool]) -> int:
    highest = lowest
    while not enough(highest):
        lowest, highest = highest + 1, highest * 2
    while lowest < highest:
        middle = (lowest + highest) // 2
        lowest, highest = (lowest, middle) if enough(middle) else (middle + 1, highest)
    return lowest
