"""Computes the workers, concurrency, timeout and instances that serve a load.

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
MAX_TIMEOUT_MS = {"managed": 180_000, "kubernetes": 300_000, "promptflow": 300_000}

_WORKER_MIB = 45
_USABLE_MEMORY = 0.7
_TIMEOUT_MARGIN = 1.5
_MAX_REFUSED_SHARE = 0.001
_MAX_LOAD = 100_000
_MAX_WORKERS = 2000


def check_range(name: str, value: float | None, lowest: float, highest: float) -> None:
    if value is not None and not lowest <= value <= highest:
        raise ValueError(f"{name} is {value}. It must be from {lowest} to {highest}.")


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
            raise ValueError("Set exactly one of concurrent_clients and requests_per_second.")
        check_range("seconds_per_request", self.seconds_per_request, 0.001, 300)
        check_range("concurrent_clients", self.concurrent_clients, 1, _MAX_LOAD)
        check_range("requests_per_second", self.requests_per_second, 0.001, _MAX_LOAD)
        check_range("cpu_fraction", self.cpu_fraction, 0.001, 128)
        check_range("model_memory_mib", self.model_memory_mib, 0, 4_000_000)
        check_range("workers_per_instance", self.workers_per_instance, 1, _MAX_WORKERS)


@dataclass(frozen=True)
class Machine(Declared):
    cores: float
    memory_gib: float
    gpus: int = 0
    reserved: bool = True  # for most sizes, Azure reserves 20% more instances for upgrades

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
    # A managed endpoint accepts twice the concurrency. A Kubernetes endpoint does not guarantee that.
    per_worker = 2 if load.allow_waiting and kind != "kubernetes" else 1
    max_workers = load.workers_per_instance or _workers_that_fit(load, machine)
    instances = _smallest(min_instances, lambda count: _serves(load, max_workers, count, per_worker))
    workers = load.workers_per_instance or _smallest(1, lambda count: _serves(load, count, instances, per_worker))

    seconds, max_ms = load.seconds_per_request, MAX_TIMEOUT_MS[kind]
    if 1000 * seconds * per_worker > max_ms:
        fix = "Set load.allow_waiting: false" if 1000 * seconds <= max_ms else "Use a batch endpoint instead"
        raise RefusalError(
            f"With load.seconds_per_request {seconds:g}, a request can take {seconds * per_worker:g} s including its "
            f"wait, but Azure's maximum timeout is {max_ms // 1000} s. {fix}."
        )
    timeout_ms = min(max(math.ceil(_TIMEOUT_MARGIN * 2000 * seconds), DEFAULT_TIMEOUT_MS), max_ms)
    return Sizing(workers, instances, timeout_ms, *_predict(load, workers, instances, per_worker))


def _workers_that_fit(load: Load, machine: Machine | None) -> int:
    if machine is None:
        raise RefusalError("The instance's cores and memory are not known. Set load.workers_per_instance.")
    if machine.gpus:
        raise RefusalError("Set load.workers_per_instance to the number of copies of the model that fit on the GPU.")
    if load.model_memory_mib + _WORKER_MIB > machine.memory_gib * 1024:
        raise RefusalError(
            f"load.model_memory_mib is {load.model_memory_mib:g}, but an instance has only {machine.memory_gib:g} GiB. "
            "Choose a larger instance_type."
        )
    by_cpu = round(machine.cores / load.cpu_fraction, 6)  # 0.3 / 0.1 is just under 3
    by_memory = _USABLE_MEMORY * machine.memory_gib * 1024 / (_WORKER_MIB + load.model_memory_mib)
    return max(1, math.floor(min(by_cpu, by_memory, _MAX_WORKERS)))


def _serves(load: Load, workers: int, instances: int, per_worker: int) -> bool:
    if load.concurrent_clients:
        return per_worker * workers * instances >= load.concurrent_clients
    return _blocking_probabilities(load, workers, instances, per_worker)[-1] <= _MAX_REFUSED_SHARE


def _blocking_probabilities(load: Load, workers: int, instances: int, per_worker: int) -> list[float]:
    """Erlang's recursion for an M/M/c/K queue: entry k is the share of requests refused if K were k."""
    offered = (load.requests_per_second or 0) * load.seconds_per_request / instances
    blocking = [1.0]
    for places in range(1, per_worker * workers + 1):
        overflow = offered * blocking[-1]
        blocking.append(overflow / (min(places, workers) + overflow))
    return blocking


def _predict(load: Load, workers: int, instances: int, per_worker: int) -> tuple[float, float]:
    seconds = load.seconds_per_request
    if clients := load.concurrent_clients:
        return min(clients, workers * instances) / seconds, seconds * math.ceil(clients / (workers * instances))
    blocking = _blocking_probabilities(load, workers, instances, per_worker)
    # Steps down to the longest queue that an admitted request finds more often than one time in twenty.
    ahead, share_finding_fewer = per_worker * workers - 1, 1.0
    while ahead >= workers and (share_finding_fewer := share_finding_fewer * (1 - blocking[ahead])) >= 0.95:
        ahead -= 1
    wait = seconds * max(0, ahead - workers + 1) / workers
    return (load.requests_per_second or 0) * (1 - blocking[-1]), seconds + wait


def _smallest(lowest: int, enough: Callable[[int], bool]) -> int:
    highest = lowest
    while not enough(highest):
        lowest, highest = highest + 1, highest * 2
    while lowest < highest:
        middle = (lowest + highest) // 2
        lowest, highest = (lowest, middle) if enough(middle) else (middle + 1, highest)
    return lowest
