"""A deployment's request settings, workers and instances: declared, sized from a load, or left as they are."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from .._common.errors import RefusalError
from . import sizing
from .declared import Deployment, as_text
from .documents import (
    FAILED,
    VARIABLES,
    WORKER_VARIABLES,
    Json,
    at,
    combine,
    compact,
    differences,
    duration,
    milliseconds,
    nest,
    patched,
    state_of,
)
from .sizing import DEFAULT_RATE_LIMIT, DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS, WORKER_MIB, Load, Machine, Room

_COUNT = ("sku", "capacity")
_FLOW_MARK = "azureml.promptflow.source_flow_id"
_SETTINGS = ("properties", "requestSettings")
_KUBERNETES_SAFE_TIMEOUT_MS = 150_000
_DEFAULT_INSTANCE_LIMIT = 50


@dataclass(frozen=True)
class Platform:
    kind: str  # managed or kubernetes
    server: str  # azureml, promptflow or other
    machine: Machine | None

    @property
    def timeout_kind(self) -> str:
        return "promptflow" if self.server == "promptflow" and self.kind == "managed" else self.kind


@dataclass(frozen=True)
class Autoscaler:
    """An autoscale setting of Azure Monitor. It owns the instance count."""

    min_instances: int
    max_instances: int
    ours: bool
    name: str = ""


@dataclass
class Capacity:
    patch: Json
    warnings: list[str] = field(default_factory=list)
    report: Json = field(default_factory=dict)


def server_of(deployment: Json, model: Json, environment: Json) -> str:
    """WORKER_COUNT means something only to Azure's own inference server."""
    variables = compact(at(deployment, *VARIABLES) or {})
    flow_variables = {name for name in variables if name.startswith(("PROMPTFLOW_", "PRT_CONFIG_"))}
    # Only the repository counts. A registry, like a workspace or an asset, can have any name.
    repository = re.sub(r"^[^/]*[.:][^/]*/|[:@][^/]*$", "", environment.get("image") or "")
    # A `load` sets the number of workers, so that variable may be the trace of a wrong guess.
    marked = flow_variables - {WORKER_VARIABLES["promptflow"]} or at(model, "properties", _FLOW_MARK)
    if marked or "promptflow" in repository:
        return "promptflow"
    scripted = at(deployment, "properties", "codeConfiguration") or model.get("modelType") == "mlflow_model"
    if "WORKER_COUNT" in variables or (scripted and not environment.get("inferenceConfig")):
        return "azureml"
    return "promptflow" if flow_variables else "other"


def container_of(deployment: Json) -> Machine | None:
    """From the limits alone. A request is only a minimum, and Azure fills in a tiny one by itself."""
    from kubernetes.utils import parse_quantity

    limits = compact(at(deployment, "properties", "containerResourceRequirements", "containerResourceLimits") or {})
    if not {"cpu", "memory"} <= limits.keys():
        return None
    try:
        cores, memory, gpus = (float(parse_quantity(limits.get(name, 0))) for name in ("cpu", "memory", "gpu"))
        return Machine(cores, memory / 2**30, math.ceil(gpus))
    except ValueError as error:
        raise RefusalError(f"resources has a value that is not a Kubernetes quantity, such as 2Gi: {error}") from None


def concurrency_of(deployment: Json | None) -> int:
    return int(at(deployment, *_SETTINGS, "maxConcurrentRequestsPerInstance") or 1)


def processes_of(deployment: Json | None, server: str, machine: Machine | None = None) -> int:
    """The copies of the model on one instance."""
    if server == "promptflow" and machine:  # by default it has one for each core
        default = max(1, math.floor(machine.cores))
        return min(_number(deployment, WORKER_VARIABLES[server], default), machine.max_flow_processes)
    return _number(deployment, WORKER_VARIABLES[server]) if server in WORKER_VARIABLES else 1


def threads_of(deployment: Json | None, server: str) -> int:
    return _number(deployment, "PROMPTFLOW_WORKER_THREADS") if server == "promptflow" else 1


def workers_of(deployment: Json | None, server: str, machine: Machine | None = None) -> int:
    """The requests that one instance works on at once."""
    if server not in WORKER_VARIABLES:
        return concurrency_of(deployment)
    return min(concurrency_of(deployment), processes_of(deployment, server, machine) * threads_of(deployment, server))


def plan(
    deployment: Deployment,
    current: Json,
    platform: Platform,
    live: Json | None = None,
    autoscaler: Autoscaler | None = None,
    keep: bool = False,
) -> Capacity:
    """`current` is `live` with its declared definition applied. With `keep`, it loses no worker and no instance."""
    capacity = _declared(deployment, platform)
    if deployment.load:
        current = patched(current, capacity.patch)
        _Sizer(deployment, deployment.load, current, platform, live, autoscaler, keep).fill(capacity)
    if autoscaler:
        _leave_the_count(capacity, deployment, autoscaler, live)
    elif keep and (wanted := at(capacity.patch, *_COUNT)) and wanted < (count := at(live, *_COUNT) or 0):
        del capacity.patch["sku"]
        capacity.warnings.append(_kept(count, wanted, "instances"))
    result = patched(current, capacity.patch)
    capacity.warnings += _warnings(deployment, result, platform)
    capacity.report["instance_count"] = instances = _kubernetes_minimum(result) or at(result, *_COUNT) or 1
    if platform.machine and platform.kind == "managed":
        peak = max(instances, autoscaler.max_instances if autoscaler else 0)
        capacity.report["quota_cores"] = platform.machine.quota_cores(peak)
    return capacity


def describe(name: str, report: Json) -> str:
    parts = [f"{name} has {report['instance_count']} instance(s)."]
    if peak := report.get("instances_at_peak"):
        parts.append(f"Its autoscaler sets the count, and the load needs {peak}.")
    if predicted := report.get("predicted"):
        parts.append(
            f"With {report['worker_count']} worker(s) on each and a timeout of "
            f"{report['request_settings']['request_timeout_ms']} ms, it should serve "
            f"{predicted['requests_per_second']:g} requests a second, 95% within {predicted['p95_seconds']:g} s."
        )
    if cores := report.get("quota_cores"):
        parts.append(f"It needs quota for {cores} cores.")
    return " ".join(parts)


def _declared(deployment: Deployment, platform: Platform) -> Capacity:
    declared = deployment.request_settings
    timeout, wait = declared.request_timeout_ms, declared.max_queue_wait_ms
    max_ms = MAX_TIMEOUT_MS[platform.timeout_kind]
    if timeout is not None and not 1 <= timeout <= max_ms:
        raise RefusalError(f"request_settings.request_timeout_ms is {timeout}. Give a value from 1 to {max_ms}.")
    warnings = []
    if wait is not None and platform.kind == "managed":
        warnings.append("max_queue_wait_ms is deprecated for managed deployments, so it is ignored. Remove it.")
        wait = None
    settings = {
        "maxConcurrentRequestsPerInstance": declared.max_concurrent_requests_per_instance,
        "requestTimeout": None if timeout is None else duration(timeout),
        "maxQueueWait": None if wait is None else duration(wait),
    }
    properties = {
        "requestSettings": compact(settings),
        "environmentVariables": as_text(deployment.environment_variables),
    }
    patch: Json = {"properties": {key: value for key, value in properties.items() if value}}
    if deployment.instance_count:
        patch["sku"] = {"capacity": deployment.instance_count}
    return Capacity(patch, warnings)


def _leave_the_count(capacity: Capacity, deployment: Deployment, autoscaler: Autoscaler, live: Json | None) -> None:
    capacity.patch.pop("sku", None)
    if live is None:  # the autoscaler needs many minutes to react, so a new deployment starts ready for its load
        needed = max(autoscaler.min_instances, capacity.report.get("instances_at_peak", 1))
        capacity.patch["sku"] = {"capacity": min(needed, autoscaler.max_instances)}
    elif not autoscaler.ours and (deployment.max_instances or deployment.instance_count):
        key = "max_instances" if deployment.max_instances else "instance_count"
        capacity.warnings.append(
            f"The autoscale setting {autoscaler.name} sets the instance count, so {key} is not applied. Remove {key}."
        )


def _kept(has: int, needs: int, things: str) -> str:
    return (
        f"It keeps its {has} {things}, although the inventory asks for only {needs}, because it was not created by "
        "this role. To let the role take them away, set adopt: true on the endpoint."
    )


@dataclass(frozen=True)
class _Sizer:
    """Turns a `load` into settings. What runs already is evidence of what fits, and is not given up unasked."""

    deployment: Deployment
    load: Load
    current: Json
    platform: Platform
    live: Json | None
    autoscaler: Autoscaler | None
    keep: bool

    def fill(self, capacity: Capacity) -> None:
        room = self._room()
        workers, needed = self._choose(room, capacity.warnings)
        self._check_limit(workers, needed, capacity.warnings)
        if self._count_follows_load:
            capacity.patch["sku"] = {"capacity": needed}
        if self.keep and (running := min(self._running_workers, room.processes * room.threads)) > workers:
            capacity.warnings.append(_kept(running, workers, "workers"))
            workers = running
        instances = self._count_after(needed)
        sized = sizing.predict(self.load, min(workers, room.workers), instances, self._kind)
        timeout = self._timeout_ms(sized.timeout_ms, workers, instances)
        capacity.report = dataclasses.replace(sized, workers=workers, timeout_ms=timeout).report()
        if self.autoscaler:
            capacity.report["instances_at_peak"] = needed

        settings = {"maxConcurrentRequestsPerInstance": workers, "requestTimeout": duration(timeout)}
        capacity.patch = combine(capacity.patch, nest(_SETTINGS, settings))
        if variable := WORKER_VARIABLES.get(self.platform.server):
            capacity.patch = combine(capacity.patch, nest((*VARIABLES, variable), str(min(workers, room.processes))))
        capacity.warnings += self._warnings(sized)

    @property
    def _kind(self) -> str:
        return self.platform.timeout_kind

    @property
    def _kubernetes_minimum(self) -> int | None:
        return _kubernetes_minimum(self.current)

    @property
    def _count_follows_load(self) -> bool:
        return bool(self.deployment.max_instances and not (self.autoscaler or self._kubernetes_minimum))

    @property
    def _min_instances(self) -> int:
        """Never the live count: each change of it by hand or by an autoscaler would then cause a redeployment."""
        return self._kubernetes_minimum or self.deployment.instance_count or 1

    @property
    def _max_instances(self) -> int:
        if self.autoscaler:
            return self.autoscaler.max_instances
        # Kubernetes' autoscaler is too slow for a burst, so its minimum must serve the load.
        limit: int = self._kubernetes_minimum or self.deployment.max_instances or at(self.current, *_COUNT) or 1
        return max(limit, self._live_count) if self.keep and not self._kubernetes_minimum else limit

    @property
    def _live_count(self) -> int:
        return at(self.live, *_COUNT) or 0

    @property
    def _instances_at_hand(self) -> int:
        """Those that the load can have without a purchase by this run."""
        if self.autoscaler and self.autoscaler.ours:
            return self.autoscaler.min_instances
        bought = max(self._live_count, self._min_instances)
        return min(bought, self._max_instances) if self._count_follows_load else self._max_instances

    def _count_after(self, needed: int) -> int:
        if self._count_follows_load:
            return max(needed, self._live_count if self.keep else 0)
        return needed if self.autoscaler else self._max_instances

    @property
    def _fit_is_stated(self) -> bool:
        return self.load.model_memory_mib is not None or bool(self.load.workers_per_instance)

    @property
    def _runs_this_model(self) -> bool:
        # A failed deployment may have run out of memory. But a fix or a revert must get through.
        if self.live is None or (state_of(self.live) in FAILED and not differences(self.live, self.current)):
            return False
        # Without a model asset, the model is in the image or among the code.
        keys = ["model"] if at(self.current, "properties", "model") else ["environmentId", "codeConfiguration"]
        return not differences(self.live, {"properties": {key: at(self.current, "properties", key) for key in keys}})

    @property
    def _running_workers(self) -> int:
        return workers_of(self.live, self.platform.server, self.platform.machine) if self._runs_this_model else 1

    @property
    def _running_processes(self) -> int:
        return processes_of(self.live, self.platform.server, self.platform.machine) if self._runs_this_model else 1

    def _room(self) -> Room:
        server, machine, chosen = self.platform.server, self.platform.machine, self.load.workers_per_instance
        if server == "other" and not chosen:
            raise RefusalError(
                "The deployment does not seem to use Azure's inference server, so its workers cannot be set. Set "
                "load.workers_per_instance to the number of requests that its server handles at once. If it does use "
                "Azure's inference server, set server: azureml."
            )
        threads = threads_of(self.current, server)
        if machine:
            self._check_chosen_workers(machine)
            return sizing.room_on(machine, self.load, server == "promptflow", threads)
        if chosen:
            return Room(chosen, chosen)
        if sizing.serves(self.load, self._running_workers, self._instances_at_hand, self._kind):
            return Room(self._running_workers, self._running_processes, threads)
        source = "cpu and memory in resources.limits, or " if self.platform.kind == "kubernetes" else ""
        raise RefusalError(f"The instance's cores and memory are not known. Set {source}load.workers_per_instance.")

    def _check_chosen_workers(self, machine: Machine) -> None:
        chosen, model_mib = self.load.workers_per_instance or 0, self.load.model_memory_mib
        shared = str(at(self.current, *VARIABLES, "WORKER_PRELOAD")).lower() == "true"
        if self.platform.server != "azureml" or shared or not model_mib or chosen <= self._running_processes:
            return
        if chosen * (WORKER_MIB + model_mib) > machine.memory_gib * 1024:
            raise RefusalError(
                f"load.workers_per_instance is {chosen}, but so many copies of a model of {model_mib:g} MiB do not fit "
                f"in {machine.memory_gib:g} GiB. Lower it, or choose a larger instance_type."
            )

    def _choose(self, room: Room, warnings: list[str]) -> tuple[int, int]:
        """The workers on each instance, and the instances that the load needs with them."""
        load, kind, at_hand = self.load, self._kind, self._instances_at_hand
        workers, instances = sizing.fewest(load, room.workers, kind, self._min_instances)
        if larger := self._sized_for_a_limit_on_each_instance(room):
            if self._count_follows_load and larger[1] > instances:
                warnings.append(
                    f"It keeps its {larger[1]} instances, although {instances} would serve the load. To give the "
                    f"others back, set max_instances: {instances}."
                )
            return larger
        running = self._running_processes
        if self._fit_is_stated or min(workers, room.processes) <= running:
            return workers, instances
        if self.live and sizing.serves(load, running, at_hand, kind):
            return sizing.fewest(load, running, kind, self._min_instances)
        raise sizing.unknown_memory(min(workers, room.processes))

    def _sized_for_a_limit_on_each_instance(self, room: Room) -> tuple[int, int] | None:
        """Earlier versions sized a rate so. Such sizes stay until the load changes, as nobody has asked for less."""
        load, kind = self.load, self._kind
        if not (load.requests_per_second and self.live and (self._fit_is_stated or self._runs_this_model)):
            return None
        workers, instances = sizing.fewest(load, room.workers, kind, self._min_instances, pooled=False)
        running = workers_of(self.live, self.platform.server, self.platform.machine)
        if workers != running or not sizing.serves(load, workers, self._instances_at_hand, kind):
            return None
        if not self._count_follows_load:
            return workers, sizing.instances_for(load, workers, kind)
        return (workers, instances) if instances == self._live_count <= self._max_instances else None

    def _check_limit(self, workers: int, needed: int, warnings: list[str]) -> None:
        if needed <= self._max_instances:
            return
        problem = f"The load needs {needed} instances of {workers} workers, but the limit is {self._max_instances}."
        if self.autoscaler and not self.autoscaler.ours:
            warnings.append(f"{problem} Raise the maximum of the autoscale setting {self.autoscaler.name} to {needed}.")
            return
        key = "scale_settings.min_instances" if self._kubernetes_minimum else "max_instances"
        advice = "If the model mostly waits and uses little CPU, lower load.cpu_fraction."
        if self.platform.server == "promptflow":
            advice += " If the flow is thread-safe, raise environment_variables.PROMPTFLOW_WORKER_THREADS."
        raise RefusalError(
            f"{problem} Set {'autoscale.' if self.autoscaler else ''}{key}: {needed}, or choose a larger "
            f"instance_type. {advice}"
        )

    def _timeout_ms(self, sized_ms: int, workers: int, instances: int) -> int:
        given, live = (milliseconds(at(item, *_SETTINGS, "requestTimeout")) for item in (self.current, self.live))
        grows = instances > self._live_count and not (self.autoscaler or self._kubernetes_minimum)
        if workers == concurrency_of(self.live) and not grows and live >= sizing.timeout_ms(self.load, 1, self._kind):
            sized_ms = min(sized_ms, live)  # the margin for several instances is not worth a restart of its own
        return max(sized_ms, given)  # a longer one may be there for slow requests that the load does not mention

    def _warnings(self, sized: sizing.Sizing) -> Iterator[str]:
        peak = max(sized.requests_per_second, self.load.concurrent_clients or 0)
        if self.platform.kind == "managed" and peak > DEFAULT_RATE_LIMIT:
            yield (
                f"The load is above Azure's default limit for an endpoint, which is at most {DEFAULT_RATE_LIMIT} "
                "requests a second and as many connections. Ask Azure support to raise the limit before you deploy."
            )
        probe_ms = milliseconds(at(self.current, "properties", "livenessProbe", "timeout") or "PT2S")
        if self.platform.server == "azureml" and 1000 * self.load.slow_seconds > probe_ms:
            yield (
                f"Health probes time out after {probe_ms / 1000:g} s, but may wait {self.load.slow_seconds:g} s for a "
                "free worker. Raise liveness_probe.timeout and readiness_probe.timeout."
            )


def _kubernetes_minimum(deployment: Json) -> int | None:
    """None unless Kubernetes autoscales it."""
    scale = at(deployment, "properties", "scaleSettings") or {}
    return (scale.get("minInstances") or 1) if str(scale.get("scaleType")).lower() == "targetutilization" else None


def _number(deployment: Json | None, variable: str, default: int = 1) -> int:
    text = str(at(deployment, *VARIABLES, variable))
    return (int(text) if text.isdecimal() else 0) or default


def _warnings(deployment: Deployment, result: Json, platform: Platform) -> list[str]:
    warnings = []
    concurrency, machine = concurrency_of(result), platform.machine
    workers = str(at(result, *VARIABLES, "WORKER_COUNT") or 1)
    too_high = f"max_concurrent_requests_per_instance is {concurrency}, but"
    if platform.server == "azureml" and workers.isdecimal() and concurrency > int(workers):
        warnings.append(
            f"{too_high} WORKER_COUNT is {workers}, so the extra requests wait in a queue and may time out (HTTP 408). "
            f"Add `load` to the deployment, or set environment_variables.WORKER_COUNT to {concurrency}."
        )
    elif platform.server == "promptflow" and concurrency > (fewer := workers_of(result, platform.server, machine)):
        warnings.append(
            f"{too_high} prompt flow has {fewer} workers, so the extra requests wait in a queue. Add `load` to the "
            "deployment, or raise PROMPTFLOW_WORKER_NUM (at most twice the cores) or PROMPTFLOW_WORKER_THREADS."
        )
    elif platform.server == "other" and concurrency > 1 and not (deployment.server or deployment.load):
        warnings.append(
            f"{too_high} the container may handle fewer requests at once, and then the rest wait in a queue. If it "
            "handles that many, set server: other. If it runs Azure's inference server, set server: azureml."
        )
    if deployment.instance_count and _kubernetes_minimum(result):
        warnings.append(
            "instance_count has no effect, because Kubernetes autoscales this deployment. Remove it, or set "
            "scale_settings: {type: default}."
        )
    timeout = milliseconds(at(result, *_SETTINGS, "requestTimeout")) or DEFAULT_TIMEOUT_MS
    if platform.kind == "kubernetes" and timeout > _KUBERNETES_SAFE_TIMEOUT_MS:
        warnings.append(
            f"Some clusters refuse a request_timeout_ms over {_KUBERNETES_SAFE_TIMEOUT_MS}, and this deployment has "
            f"{timeout}. Lower it in request_settings."
        )
    if platform.kind == "managed" and (at(result, *_COUNT) or 1) > _DEFAULT_INSTANCE_LIMIT:
        warnings.append(f"Azure allows {_DEFAULT_INSTANCE_LIMIT} instances by default. Ask Azure support for more.")
    return warnings
