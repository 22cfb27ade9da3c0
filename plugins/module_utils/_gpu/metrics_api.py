"""What the custom metrics API says of a workload's pods, and what an HPA would make of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

from . import objects, targets
from .autoscalers import Autoscaler
from .catalog import Source, Unit
from .kube import Kube, KubeError
from .objects import Manifest
from .targets import Target

_TOLERANCE = Decimal("0.1")  # the HPA controller's default


def path(kube: Kube) -> str | None:
    group = kube.get_path("/apis/custom.metrics.k8s.io")
    return f"/apis/{group['preferredVersion']['groupVersion']}" if group else None


def samples(kube: Kube, api_path: str, workload: Manifest, metric: str) -> dict[str, Decimal]:
    """By pod name, asked for as the HPA controller asks."""
    from kubernetes.utils import parse_quantity

    address = f"{api_path}/namespaces/{workload['metadata']['namespace']}/pods/*/{metric}"
    answer = kube.get_path(address, objects.selector_text(workload["spec"]["selector"])) or {}
    return {item["describedObject"]["name"]: parse_quantity(item["value"]) for item in answer.get("items") or ()}


def mean(values: Mapping[str, Decimal]) -> Decimal:
    return sum(values.values(), Decimal()) / len(values)


def replicas_for(current: int, ratios: Sequence[Decimal], minimum: int, maximum: int) -> int:
    wanted = max(current if abs(ratio - 1) <= _TOLERANCE else math.ceil(current * ratio) for ratio in ratios)
    return min(max(wanted, minimum), maximum)


def forecast(kube: Kube, autoscaler: Autoscaler, source: Source, workload: Manifest, hpa: Manifest) -> str:
    current = workload["spec"].get("replicas", 1)
    if not current:
        return f"{autoscaler} is scaled to zero, where an HPA leaves it"
    ratios, readings, unknown = [], [], []
    for target in autoscaler.parsed_targets(source):
        value = _resource_value(hpa, target) if target.is_resource else _pods_value(kube, workload, target)
        if value is None:
            unknown.append(target.metric)
        else:
            ratios.append(value / target.amount)
            now, wanted = (targets.for_people(amount, target.unit) for amount in (value, target.amount))
            readings.append(f"{target.metric} is {now} against {wanted}")
    if unknown:  # an HPA that lacks a metric may still scale up, but not down
        ratios.append(Decimal(1))
        readings.append(f"there is no reading of {', '.join(unknown)}")
    replicas = replicas_for(current, ratios, autoscaler.min_replicas, autoscaler.max_replicas)
    return f"Adopted, {autoscaler} would go from {current} to {replicas} replicas: {'; '.join(readings)}"


def _pods_value(kube: Kube, workload: Manifest, target: Target) -> Decimal | None:
    try:
        api_path = path(kube)
        values = samples(kube, api_path, workload, target.metric) if api_path else {}
    except KubeError:
        return None
    return mean(values) if values else None


def _resource_value(hpa: Manifest, target: Target) -> Decimal | None:
    from kubernetes.utils import parse_quantity

    field = "averageUtilization" if target.unit is Unit.PERCENT else "averageValue"
    for metric in hpa.get("status", {}).get("currentMetrics") or ():
        resource = metric.get("resource", {})
        if resource.get("name") == target.metric and field in resource["current"]:
            return Decimal(parse_quantity(resource["current"][field]))
    return None
