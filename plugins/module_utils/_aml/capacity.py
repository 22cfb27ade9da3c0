"""A deployment's request settings, workers and instances: declared, sized from a load, or left as they are."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field

from .._common.errors import RefusalError
from .declared import Deployment, as_text
from .documents import VARIABLES, WORKER_VARIABLES, Json, at, combine, compact, duration, milliseconds, nest, patched
from .sizing import DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS, Load, Machine, size

_SETTINGS = ("properties", "requestSettings")
_KUBERNETES_SAFE_TIMEOUT_MS = 150_000
_DEFAULT_RATE_LIMIT = 500
_DEFAULT_INSTANCE_LIMIT = 50


@dataclass(frozen=True)
class Platform:
    kind: str  # managed or kubernetes
    server: str  # azureml, promptflow or other
    machine: Machine | None

    @property
    def timeout_kind(self) -> str:
        return "promptflow" if self.server == "promptflow" and self.kind == "managed" else self.kind


@dataclass
class Capacity:
    patch: Json
    warnings: list[str] = field(default_factory=list)
    report: Json = field(default_factory=dict)


def server_of(deployment: Json, model: Json, environment: Json) -> str:
    """WORKER_COUNT means something only to Azure's own inference server."""
    variables = at(deployment, *VARIABLES) or {}
    image = f"{environment.get('image')} {at(deployment, 'properties', 'environmentId')}"
    if "promptflow" in image or any(name.startswith(("PROMPTFLOW_", "PRT_CONFIG_")) for name in variables):
        return "promptflow"
    if "WORKER_COUNT" in variables:
        return "azureml"
    scripted = at(deployment, "properties", "codeConfiguration") or model.get("modelType") == "mlflow_model"
    return "azureml" if scripted and not environment.get("inferenceConfig") else "other"


def container_of(deployment: Json) -> Machine | None:
    from kubernetes.utils import parse_quantity

    resources = at(deployment, "properties", "containerResourceRequirements")
    given = compact(at(resources, "containerResourceRequests") or {})
    given.update(compact(at(resources, "containerResourceLimits") or {}))
    if not {"cpu", "memory"} <= given.keys():
        return None
    try:
        cores, memory, gpus = (float(parse_quantity(given.get(name, 0))) for name in ("cpu", "memory", "gpu"))
        return Machine(cores, memory / 2**30, math.ceil(gpus))
    except ValueError as error:
        raise RefusalError(f"resources has a value that is not a Kubernetes quantity, such as 2Gi: {error}") from None


def plan(deployment: Deployment, current: Json, platform: Platform) -> Capacity:
    """`current` is the live deployment with its declared definition applied."""
    capacity = _declared(deployment, platform)
    if deployment.load:
        _size(capacity, deployment, deployment.load, current, platform)
    result = patched(current, capacity.patch)
    capacity.warnings += _warnings(deployment, result, platform)
    capacity.report["instance_count"] = instances = at(result, "sku", "capacity") or 1
    if platform.machine and platform.kind == "managed":
        capacity.report["quota_cores"] = platform.machine.quota_cores(instances)
    return capacity


def describe(name: str, report: Json) -> str:
    parts = [f"{name} has {report['instance_count']} instance(s)."]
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


def _size(capacity: Capacity, deployment: Deployment, load: Load, current: Json, platform: Platform) -> None:
    if platform.server == "other" and not load.workers_per_instance:
        raise RefusalError(
            "The deployment does not seem to use Azure's inference server, so its workers cannot be set. Set "
            "load.workers_per_instance to the number of requests that its server handles at once. If it does use "
            "Azure's inference server, set server: azureml."
        )
    scale = at(current, "properties", "scaleSettings") or {}
    autoscaled = str(scale.get("scaleType")).lower() == "targetutilization"
    min_instances = (scale.get("minInstances") if autoscaled else deployment.instance_count) or 1
    # The live instance count is ignored here. Otherwise each change by an autoscaler would cause a redeployment.
    sizing = size(load, platform.machine, platform.timeout_kind, min_instances)
    if autoscaled:  # an autoscaler is too slow for a burst, so its minimum must serve the load
        allowed, limit_key = min_instances, "scale_settings.min_instances"
    else:
        allowed = deployment.max_instances or deployment.instance_count or at(current, "sku", "capacity") or 1
        limit_key = "max_instances"
    if sizing.instances > allowed:
        raise RefusalError(
            f"The load needs {sizing.instances} instances of {sizing.workers} workers, but the limit is {allowed}. "
            f"Set {limit_key}: {sizing.instances}, or choose a larger instance_type. "
            "If the model mostly waits and uses little CPU, lower load.cpu_fraction."
        )

    if not (autoscaled or deployment.max_instances):  # the count stays, so the prediction must be for it
        sizing = size(
            dataclasses.replace(load, workers_per_instance=sizing.workers), None, platform.timeout_kind, allowed
        )

    # A longer timeout may be there for slow requests that the load does not mention.
    timeout = deployment.request_settings.request_timeout_ms or milliseconds(at(current, *_SETTINGS, "requestTimeout"))
    sizing = dataclasses.replace(sizing, timeout_ms=max(sizing.timeout_ms, timeout))
    settings = {"maxConcurrentRequestsPerInstance": sizing.workers, "requestTimeout": duration(sizing.timeout_ms)}
    capacity.patch = combine(capacity.patch, nest(_SETTINGS, settings))
    if variable := WORKER_VARIABLES.get(platform.server):
        capacity.patch = combine(capacity.patch, nest((*VARIABLES, variable), str(sizing.workers)))
    if deployment.max_instances and not autoscaled:
        capacity.patch["sku"] = {"capacity": sizing.instances}
    capacity.report = sizing.report()
    peak = max(sizing.requests_per_second, load.concurrent_clients or 0)
    if platform.kind == "managed" and peak > _DEFAULT_RATE_LIMIT:
        capacity.warnings.append(
            f"The load is above Azure's default limit for an endpoint, which is at most {_DEFAULT_RATE_LIMIT} requests "
            "a second and as many connections. Ask Azure support to raise the limit before you deploy."
        )
    probe_ms = milliseconds(at(current, "properties", "livenessProbe", "timeout") or "PT2S")
    if platform.server == "azureml" and 1000 * load.seconds_per_request > probe_ms:
        capacity.warnings.append(
            f"Health probes time out after {probe_ms / 1000:g} s, but may wait {load.seconds_per_request:g} s for a "
            "free worker. Raise liveness_probe.timeout and readiness_probe.timeout."
        )


def _flow_threads(deployment: Json) -> int:
    """Counts only what the variables set, because the defaults differ between images."""
    counts = (str(at(deployment, *VARIABLES, f"PROMPTFLOW_WORKER_{name}")) for name in ("NUM", "THREADS"))
    return math.prod(int(count) for count in counts if count.isdecimal())


def _warnings(deployment: Deployment, result: Json, platform: Platform) -> list[str]:
    warnings = []
    concurrency = at(result, *_SETTINGS, "maxConcurrentRequestsPerInstance") or 1
    workers = str(at(result, *VARIABLES, "WORKER_COUNT") or 1)
    too_high = f"max_concurrent_requests_per_instance is {concurrency}, but"
    if platform.server == "azureml" and workers.isdecimal() and concurrency > int(workers):
        warnings.append(
            f"{too_high} WORKER_COUNT is {workers}, so the extra requests wait in a queue and may time out (HTTP 408). "
            f"Add `load` to the deployment, or set environment_variables.WORKER_COUNT to {concurrency}."
        )
    elif platform.server == "promptflow" and concurrency > _flow_threads(result):
        warnings.append(
            f"{too_high} prompt flow has fewer workers, so the extra requests wait in a queue. Add `load` to the "
            f"deployment, or set environment_variables.PROMPTFLOW_WORKER_NUM to {concurrency}."
        )
    elif platform.server == "other" and concurrency > 1 and not (deployment.server or deployment.load):
        warnings.append(
            f"{too_high} the container may handle fewer requests at once, and then the rest wait in a queue. If it "
            "handles that many, set server: other. If it runs Azure's inference server, set server: azureml."
        )
    timeout = milliseconds(at(result, *_SETTINGS, "requestTimeout")) or DEFAULT_TIMEOUT_MS
    if platform.kind == "kubernetes" and timeout > _KUBERNETES_SAFE_TIMEOUT_MS:
        warnings.append(
            f"Some clusters refuse a request_timeout_ms over {_KUBERNETES_SAFE_TIMEOUT_MS}, and this deployment has "
            f"{timeout}. Lower it in request_settings."
        )
    if platform.kind == "managed" and (at(result, "sku", "capacity") or 1) > _DEFAULT_INSTANCE_LIMIT:
        warnings.append(f"Azure allows {_DEFAULT_INSTANCE_LIMIT} instances by default. Ask Azure support for more.")
    return warnings
