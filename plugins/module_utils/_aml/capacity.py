"""A deployment's request settings, workers and instances: declared, sized from a load, or left as they are."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field

from .._common.errors import RefusalError
from .declared import Deployment, as_text
from .documents import VARIABLES, WORKER_VARIABLES, Json, at, combine, compact, duration, milliseconds, nest, patched
from .sizing import DEFAULT_TIMEOUT_MS, LONGEST_TIMEOUT_MS, Load, Machine, size

_SETTINGS = ("properties", "requestSettings")
_KUBERNETES_SAFE_TIMEOUT_MS = 150_000
_DEFAULT_RATE_LIMIT = 500
_DEFAULT_INSTANCE_LIMIT = 50


@dataclass(frozen=True)
class Setting:
    """Where a deployment runs."""

    kind: str  # managed or kubernetes
    server: str  # azureml, promptflow or other
    machine: Machine | None

    @property
    def limits(self) -> str:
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
        raise RefusalError(f"resources: {error}") from None


def plan(deployment: Deployment, current: Json, setting: Setting) -> Capacity:
    """`current` is the live deployment with its declared definition laid over it."""
    capacity = _declared(deployment, setting)
    if deployment.load:
        _size(capacity, deployment, deployment.load, current, setting)
    result = patched(current, capacity.patch)
    capacity.warnings += _warnings(deployment, result, setting)
    capacity.report["instance_count"] = instances = at(result, "sku", "capacity") or 1
    if setting.machine and setting.kind == "managed":
        capacity.report["quota_cores"] = setting.machine.quota_cores(instances)
    return capacity


def _declared(deployment: Deployment, setting: Setting) -> Capacity:
    declared = deployment.request_settings
    timeout, wait, longest = declared.request_timeout_ms, declared.max_queue_wait_ms, LONGEST_TIMEOUT_MS[setting.limits]
    if timeout is not None and not 1 <= timeout <= longest:
        raise RefusalError(f"request_timeout_ms is {timeout}; a {setting.limits} deployment takes 1 to {longest}")
    warnings = []
    if wait is not None and setting.kind == "managed":
        warnings.append("max_queue_wait_ms is deprecated on managed deployments and is not sent; remove it")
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


def _size(capacity: Capacity, deployment: Deployment, load: Load, current: Json, setting: Setting) -> None:
    if setting.server == "other" and not load.workers_per_instance:
        raise RefusalError(
            "this does not look like Azure's inference server, so we cannot set its workers; set "
            "load.workers_per_instance to the requests that it serves at once, or server: azureml if it is one"
        )
    scale = at(current, "properties", "scaleSettings") or {}
    autoscaled = str(scale.get("scaleType")).lower() == "targetutilization"
    floor = (scale.get("minInstances") if autoscaled else deployment.instance_count) or 1
    # Sized without regard to the live count, so that an autoscaler's moves do not redeploy the workers.
    sizing = size(load, setting.machine, setting.limits, floor)
    if autoscaled:  # it is too slow for a burst, so its minimum must carry the load
        allowed, mend = floor, "scale_settings.min_instances"
    else:
        allowed = deployment.max_instances or deployment.instance_count or at(current, "sku", "capacity") or 1
        mend = "max_instances"
    if sizing.instances > allowed:
        raise RefusalError(
            f"this load needs {sizing.instances} instances of {sizing.workers} workers, and may have {allowed}; "
            f"set {mend}: {sizing.instances}, or choose a larger instance_type. "
            "If the model mostly waits, say so with load.cpu_fraction"
        )

    if not (autoscaled or deployment.max_instances):  # the count stays, so the prediction must be for it
        sizing = size(dataclasses.replace(load, workers_per_instance=sizing.workers), None, setting.limits, allowed)

    # A longer timeout may be there for slow requests that the load does not mention.
    timeout = deployment.request_settings.request_timeout_ms or milliseconds(at(current, *_SETTINGS, "requestTimeout"))
    sizing = dataclasses.replace(sizing, timeout_ms=max(sizing.timeout_ms, timeout))
    settings = {"maxConcurrentRequestsPerInstance": sizing.workers, "requestTimeout": duration(sizing.timeout_ms)}
    capacity.patch = combine(capacity.patch, nest(_SETTINGS, settings))
    if variable := WORKER_VARIABLES.get(setting.server):
        capacity.patch = combine(capacity.patch, nest((*VARIABLES, variable), str(sizing.workers)))
    if deployment.max_instances and not autoscaled:
        capacity.patch["sku"] = {"capacity": sizing.instances}
    capacity.report = sizing.report()
    if (
        setting.kind == "managed"
        and max(sizing.requests_per_second, load.concurrent_clients or 0) > _DEFAULT_RATE_LIMIT
    ):
        capacity.warnings.append(
            f"an endpoint takes {_DEFAULT_RATE_LIMIT} requests a second and as many connections by default, some "
            "fewer, and this load is more; have Azure support raise that before you deploy"
        )
    probe_ms = milliseconds(at(current, "properties", "livenessProbe", "timeout") or "PT2S")
    if setting.server == "azureml" and 1000 * load.seconds_per_request > probe_ms:
        capacity.warnings.append(
            f"health probes wait for a free worker, which can take {load.seconds_per_request:g} s, and time out "
            f"after {probe_ms / 1000:g} s; raise liveness_probe.timeout and readiness_probe.timeout"
        )


def _flow_threads(deployment: Json) -> int:
    """As far as its variables promise: the defaults differ from image to image."""
    counts = (str(at(deployment, *VARIABLES, f"PROMPTFLOW_WORKER_{name}")) for name in ("NUM", "THREADS"))
    return math.prod(int(count) for count in counts if count.isdecimal())


def _warnings(deployment: Deployment, result: Json, setting: Setting) -> list[str]:
    warnings = []
    concurrency = at(result, *_SETTINGS, "maxConcurrentRequestsPerInstance") or 1
    workers = str(at(result, *VARIABLES, "WORKER_COUNT") or 1)
    if setting.server == "azureml" and workers.isdecimal() and concurrency > int(workers):
        warnings.append(
            f"concurrency is {concurrency} but WORKER_COUNT is {workers}, so the other requests only queue: 429s "
            "turn into long waits and 408s. Declare a load, or set environment_variables.WORKER_COUNT to match"
        )
    elif setting.server == "promptflow" and concurrency > _flow_threads(result):
        warnings.append(
            f"concurrency is {concurrency}, and requests beyond prompt flow's workers only queue. Declare a load, or "
            "set environment_variables.PROMPTFLOW_WORKER_NUM to match"
        )
    elif setting.server == "other" and concurrency > 1 and not (deployment.server or deployment.load):
        warnings.append(
            f"concurrency is {concurrency}; unless this server really runs as many at once, the others only queue. "
            "Say server: other if it does, or server: azureml if it is Azure's inference server"
        )
    timeout = milliseconds(at(result, *_SETTINGS, "requestTimeout")) or DEFAULT_TIMEOUT_MS
    if setting.kind == "kubernetes" and timeout > _KUBERNETES_SAFE_TIMEOUT_MS:
        warnings.append(f"some clusters refuse a request_timeout_ms over {_KUBERNETES_SAFE_TIMEOUT_MS}")
    if setting.kind == "managed" and (at(result, "sku", "capacity") or 1) > _DEFAULT_INSTANCE_LIMIT:
        warnings.append(f"a deployment has at most {_DEFAULT_INSTANCE_LIMIT} instances unless Azure has raised that")
    return warnings
