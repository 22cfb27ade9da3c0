"""Computes the workers, concurrency, timeout and instances that serve a load.

Azure's inference server handles one request per worker, and never reads the concurrency setting. So the two are
always equal here: concurrency beyond the workers would only lengthen the queue.

A deployment is one queue. Its servers are the workers of all instances, and its places are Azure's one limit on the
requests in progress. Callers cannot fill more places than there are callers. Random arrivals can, and may do so for
one request in a thousand.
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
DEFAULT_RATE_LIMIT = 500  # requests a second, and connections, for all deployments of a managed endpoint
WORKER_MIB = 45  # without its model

_USABLE_MEMORY = 0.7
_MAX_REFUSED_SHARE = 0.001
_MAX_TIMEOUT_ROUNDS = 10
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
    p95_seconds_per_request: Optional[float] = None
    cpu_fraction: float = 1
    model_memory_mib: Optional[float] = None
    workers_per_instance: Optional[int] = None
    allow_waiting: bool = True

    def __post_init__(self) -> None:
        if (self.concurrent_clients is None) == (self.requests_per_second is None):
            raise ValueError("Set exactly one of concurrent_clients and requests_per_second.")
        check_range("seconds_per_request", self.seconds_per_request, 0.001, 300)
        check_range("p95_seconds_per_request", self.p95_seconds_per_request, 0.001, 300)
        check_range("concurrent_clients", self.concurrent_clients, 1, _MAX_LOAD)
        check_range("requests_per_second", self.requests_per_second, 0.001, _MAX_LOAD)
        check_range("cpu_fraction", self.cpu_fraction, 0.001, 128)
        check_range("model_memory_mib", self.model_memory_mib, 0, 4_000_000)
        check_range("workers_per_instance", self.workers_per_instance, 1, _MAX_WORKERS)

    @property
    def slow_seconds(self) -> float:
        return max(self.seconds_per_request, self.p95_seconds_per_request or 0)

    @property
    def offered(self) -> float:
        """The workers that are busy on average, if no request has to wait."""
        return self.concurrent_clients or (self.requests_per_second or 0) * self.seconds_per_request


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

    @property
    def usable_mib(self) -> float:
        return _USABLE_MEMORY * self.memory_gib * 1024

    @property
    def max_flow_processes(self) -> int:
        """Prompt flow starts at most two for each core."""
        return max(1, math.floor(2 * self.cores))


@dataclass(frozen=True)
class Room:
    """What one instance has room for. A worker is a process, or with prompt flow one thread of a process."""

    by_cpu: int  # workers
    processes: int  # each holds a copy of the model
    threads: int = 1

    @property
    def workers(self) -> int:
        return min(self.by_cpu, self.processes * self.threads)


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


def size(load: Load, machine: Machine, kind: str = "managed") -> Sizing:
    """For a deployment that does not exist yet."""
    workers, instances = fewest(load, room_on(machine, load, flow=kind == "promptflow").workers, kind)
    sizing = predict(load, workers, instances, kind)
    if workers > 1 and load.model_memory_mib is None and not load.workers_per_instance:
        raise unknown_memory(workers)
    return sizing


def unknown_memory(workers: int) -> RefusalError:
    return RefusalError(
        f"The load needs {workers} workers on an instance, and each holds its own copy of the model, whose size is "
        "not known. Set load.model_memory_mib to the memory that one copy takes. The playbook "
        "mlfleet.ops.aml_measure measures it on a deployment without traffic, which needs no `load`."
    )


def room_on(machine: Machine, load: Load, flow: bool = False, threads: int = 1) -> Room:
    """An unknown model counts as empty here, so the caller must refuse workers that are not known to fit."""
    max_processes = machine.max_flow_processes if flow else _MAX_WORKERS
    if chosen := load.workers_per_instance:
        if chosen > max_processes * threads:
            raise RefusalError(
                f"load.workers_per_instance is {chosen}, but prompt flow starts at most {max_processes} workers on "
                f"{machine.cores:g} cores. Lower it. If the flow is thread-safe, you can instead set "
                f"environment_variables.PROMPTFLOW_WORKER_THREADS to {math.ceil(chosen / max_processes)}."
            )
        return Room(chosen, max_processes, threads)
    if machine.gpus:
        raise RefusalError("Set load.workers_per_instance to the number of copies of the model that fit on the GPU.")
    worker_mib = WORKER_MIB + (load.model_memory_mib or 0)
    if load.model_memory_mib and worker_mib > machine.memory_gib * 1024:
        raise RefusalError(
            f"load.model_memory_mib is {load.model_memory_mib:g}, but an instance has only {machine.memory_gib:g} GiB. "
            "Choose a larger instance_type."
        )
    by_cpu = min(round(machine.cores / load.cpu_fraction, 6), _MAX_WORKERS)  # 0.3 / 0.1 is just under 3
    processes = min(machine.usable_mib / worker_mib, max_processes)
    return Room(max(1, math.floor(by_cpu)), max(1, math.floor(processes)), threads)


def fewest(load: Load, max_workers: int, kind: str, min_instances: int = 1, pooled: bool = True) -> tuple[int, int]:
    """The fewest instances that serve the load, and the fewest workers on each of them, as (workers, instances).

    Unless `pooled`, each instance is sized as if it had a limit of its own.
    """

    def enough(workers: int, instances: int) -> bool:
        return serves(load, workers, instances, kind) if pooled else serves(load, workers, 1, kind, 1 / instances)

    instances = _smallest(min_instances, lambda count: enough(max_workers, count))
    return load.workers_per_instance or _smallest(1, lambda count: enough(count, instances)), instances


def serves(load: Load, workers: int, instances: int, kind: str = "managed", share: float = 1) -> bool:
    """Whether the deployment carries that share of the load, from 0 to 1."""
    places = _places_per_worker(load, kind) * workers * instances
    if load.concurrent_clients and places >= load.concurrent_clients:
        return True
    if load.concurrent_clients and share >= 1:
        return False
    # The endpoint picks a deployment for each request by chance, so a share of the callers arrives at random too.
    return _share_refused(share * load.offered, _servers(workers, instances), places) <= _MAX_REFUSED_SHARE


def instances_for(load: Load, workers: int, kind: str = "managed", share: float = 1) -> int:
    return _smallest(1, lambda count: serves(load, workers, count, kind, share))


def rate_per_instance(load: Load, workers: int, instances: int, kind: str = "managed") -> float:
    """The random arrivals a second that each of so many instances can take."""
    servers, places = _servers(workers, instances), _places_per_worker(load, kind) * workers * instances
    too_many = _smallest(1, lambda step: _share_refused(servers * step / 10_000, servers, places) > _MAX_REFUSED_SHARE)
    return servers * (too_many - 1) / 10_000 / instances / load.seconds_per_request


def predict(load: Load, workers: int, instances: int, kind: str) -> Sizing:
    """For sizes that serve the load."""
    seconds, servers = load.seconds_per_request, workers * instances
    if callers := load.concurrent_clients:
        rate, rounds = min(callers, servers) / seconds, float(math.ceil(callers / servers) - 1)
    else:
        rate, rounds = load.requests_per_second or 0, _p95_wait(load.offered, servers)
    return Sizing(workers, instances, timeout_ms(load, instances, kind), rate, load.slow_seconds + rounds * seconds)


def timeout_ms(load: Load, instances: int, kind: str) -> int:
    slow, per_worker, max_ms = load.slow_seconds, _places_per_worker(load, kind), MAX_TIMEOUT_MS[kind]
    if 1000 * slow * per_worker > max_ms:
        key = "p95_seconds_per_request" if slow > load.seconds_per_request else "seconds_per_request"
        fix = "Set load.allow_waiting: false" if 1000 * slow <= max_ms else "Use a batch endpoint instead"
        raise RefusalError(
            f"With load.{key} {slow:g}, a request can take {slow * per_worker:g} s including its "
            f"wait, but Azure's maximum timeout is {max_ms // 1000} s. {fix}."
        )
    # If requests are dealt out in turn, all that wait may be at the slowest instance: a round for each instance.
    # One more round is the request's own, and one is spare.
    rounds = min(2 + (instances if per_worker > 1 else 1), _MAX_TIMEOUT_ROUNDS)
    return min(max(math.ceil(rounds * 1000 * slow), DEFAULT_TIMEOUT_MS), max_ms)


def _places_per_worker(load: Load, kind: str) -> int:
    """A managed endpoint accepts twice the concurrency. A Kubernetes endpoint does not guarantee that."""
    return 2 if load.allow_waiting and kind != "kubernetes" else 1


def _servers(workers: int, instances: int) -> float:
    """The workers that count, whichever way the front end spreads requests. Azure does not document that.

    If it deals them out in turn, a request may wait at one instance while another has a free worker. That costs each
    further instance up to half a worker. The numbers are fitted to a simulation, which test_queueing.py repeats.
    """
    return workers * instances - (instances - 1) * (0.55 - 0.4 / workers)


def _share_refused(offered: float, servers: float, places: int) -> float:
    """Of an M/M/c/K queue. It adds up each state's odds against the full one, and stops when the answer is clear."""
    if not offered:
        return 0
    odds = total = 1.0
    for in_progress in range(places, 0, -1):
        odds *= min(in_progress, servers) / offered
        total += odds
        if total > 10 / _MAX_REFUSED_SHARE or odds < 1e-6:
            break
    return 1 / total


def _p95_wait(offered: float, servers: int) -> float:
    """In rounds of one request's time: Erlang's C formula, halved because a model's times vary less than he assumes."""
    all_busy = _share_refused(offered, servers, servers)
    share_waiting = all_busy / (1 - offered / servers * (1 - all_busy))
    return 0 if share_waiting <= 0.05 else min(1, math.log(share_waiting / 0.05) / max(servers - offered, 1e-9) / 2)


def _smallest(lowest: int, enough: Callable[[int], bool]) -> int:
    highest = lowest
    while not enough(highest):
        lowest, highest = highest + 1, highest * 2
    while lowest < highest:
        middle = (lowest + highest) // 2
        lowest, highest = (lowest, middle) if enough(middle) else (middle + 1, highest)
    return lowest
