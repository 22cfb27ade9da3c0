"""Checks that each autoscaler can work on its workload, given the other objects in the namespace."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence

from . import objects
from .autoscalers import Autoscaler
from .catalog import DCGM, MEMORY_USED, MEMORY_UTILIZATION, Source, Unit
from .kube import Kube
from .objects import HPA, Key, Manifest

SHARING_LABEL = "nvidia.com/gpu.sharing-strategy"
_GPU_RESOURCES = ("nvidia.com/", "tke.cloud.tencent.com/qgpu")
_SUPERNODE_GPU = "eks.tke.cloud.tencent.com/gpu-type"
_IN_ENTRY = "in the workload's entry of gpu_monitoring_autoscalers"


def read(kube: Kube, autoscalers: Sequence[Autoscaler]) -> dict[Key, Manifest]:
    """The Deployments, StatefulSets and HPAs in the autoscalers' namespaces."""
    kinds, namespaces = ("Deployment", "StatefulSet", HPA), {autoscaler.namespace for autoscaler in autoscalers}
    return {Key.of(item): item for name in namespaces for kind in kinds for item in kube.find(kind, name)}


def faults(live: Mapping[Key, Manifest], autoscalers: Sequence[Autoscaler]) -> Iterator[str]:
    declared = {autoscaler.hpa_key: autoscaler.workload_key for autoscaler in autoscalers}
    # Our HPAs that are no longer declared will be deleted, so they cannot conflict.
    foreign = {key: scaled_by(hpa) for key, hpa in live.items() if key.kind == HPA and not objects.is_ours(hpa)}
    for autoscaler in autoscalers:
        workload, hpa = autoscaler.workload_key, autoscaler.hpa_key
        if workload not in live:
            names = [key.name for key in live if key[:2] == workload[:2]]
            nearest = difflib.get_close_matches(workload.name, names, n=1)
            advice = f"Did you mean {nearest[0]}?" if nearest else "Deploy it first."
            yield f"gpu_monitoring_autoscalers names {workload}, which does not exist. {advice}"
        elif hpa in foreign and foreign[hpa] != workload:
            yield f"The HPA {hpa.name} scales {foreign[hpa]}, not {workload}. Set another HPA `name` {_IN_ENTRY}."
        elif hpa in foreign and (owner := _controller_of(live[hpa])):
            yield (
                f"The HPA {hpa.name} belongs to {owner}, which would undo any change. "
                f"Configure the scaling there, and remove {workload} from gpu_monitoring_autoscalers."
            )
        elif hpa in foreign and not autoscaler.adopt:
            yield (
                f"{workload} has the HPA {hpa.name}, which this role did not create. "
                f"To let the role manage it, set `adopt: true` {_IN_ENTRY}."
            )
        for other_hpa, other_workload in {**foreign, **declared}.items():
            if other_hpa != hpa and _share_pods(live, workload, other_workload):
                advice = "Keep only one HPA, or give the two workloads selectors that do not overlap."
                if other_workload == workload and other_hpa not in declared:
                    advice = f"To let the role manage it, set `name: {other_hpa.name}` and `adopt: true` {_IN_ENTRY}."
                yield (
                    f"The HPA {other_hpa.name} also covers the pods of {workload}, "
                    f"and Kubernetes stops scaling when two HPAs cover the same pods. {advice}"
                )


def _share_pods(live: Mapping[Key, Manifest], first: Key, second: Key) -> bool:
    if first.namespace != second.namespace or first not in live or second not in live:
        return False
    one, other = live[first]["spec"], live[second]["spec"]
    return any(
        objects.selects(selecting["selector"], selected["template"]["metadata"].get("labels", {}))
        for selecting, selected in ((one, other), (other, one))
    )


def warnings(autoscaler: Autoscaler, source: Source, workload: Manifest, nodes: Sequence[Manifest]) -> Iterator[str]:
    template, targets = workload["spec"]["template"], autoscaler.parsed_targets(source)
    resources = [container.get("resources", {}) for container in template["spec"]["containers"]]
    requested = [{*item.get("limits", {}), *item.get("requests", {})} for item in resources]
    gpus = {name for names in requested for name in names if name.startswith(_GPU_RESOURCES)}
    metrics = {target.metric for target in targets}

    if not metrics.isdisjoint(source.hpa_metrics.values()):
        if not gpus and _SUPERNODE_GPU not in template["metadata"].get("annotations", {}):
            yield f"{autoscaler} requests no GPU, so its HPA will get no GPU metric. Add a GPU to its resources.limits."
        shared = any(node["metadata"].get("labels", {}).get(SHARING_LABEL, "none") != "none" for node in nodes)
        if source is DCGM and (shared or any(name.endswith(".shared") for name in gpus)):
            yield (
                f"Pods in this cluster share GPUs, so the HPA of {autoscaler} may react to the load of other pods. "
                "To avoid that, scale on a metric of the workload itself, such as its queue length."
            )
    if not metrics.isdisjoint((source.hpa_metrics[MEMORY_USED], source.hpa_metrics[MEMORY_UTILIZATION])):
        yield (
            f"{autoscaler} scales on GPU memory. PyTorch caches that memory and vLLM reserves it at start, "
            "so more replicas may never lower it. Scale on gpu_utilization or on a queue length instead."
        )
    for target in targets:
        if target.is_resource and target.unit is Unit.PERCENT and any(target.metric not in item for item in requested):
            yield (
                f"A container of {autoscaler} requests no {target.metric}, so the HPA cannot compute a percentage. "
                f"Set resources.requests.{target.metric} in every container."
            )


def _controller_of(hpa: Manifest) -> str | None:
    owners = hpa["metadata"].get("ownerReferences", ())
    return next((f"{owner['kind']} {owner['name']}" for owner in owners if owner.get("controller")), None)


def scaled_by(hpa: Manifest) -> Key:
    reference = hpa["spec"]["scaleTargetRef"]
    return Key(reference["kind"], hpa["metadata"]["namespace"], reference["name"])
