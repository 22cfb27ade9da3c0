"""Whether each autoscaler can work on its workload, given what else is in the namespace."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from . import objects
from .autoscalers import Autoscaler
from .catalog import DCGM, MEMORY_USED, MEMORY_UTILIZATION, Source, Unit
from .objects import Key, Manifest

SHARING_LABEL = "nvidia.com/gpu.sharing-strategy"
_GPU_RESOURCES = ("nvidia.com/", "tke.cloud.tencent.com/qgpu")
_SUPERNODE_GPU = "eks.tke.cloud.tencent.com/gpu-type"


@dataclass(frozen=True)
class Workloads:
    """The Deployments, StatefulSets and HPAs of the autoscalers' namespaces."""

    live: Mapping[Key, Manifest]

    def of(self, autoscaler: Autoscaler) -> Manifest | None:
        return self.live.get(_workload_key(autoscaler))

    def hpa_of(self, autoscaler: Autoscaler) -> Manifest | None:
        return self.live.get(Key("HorizontalPodAutoscaler", autoscaler.namespace, autoscaler.hpa_name))

    def faults(self, autoscalers: Sequence[Autoscaler]) -> Iterator[str]:
        declared = {(item.namespace, item.hpa_name): _workload_key(item) for item in autoscalers}
        # An HPA of ours that is no longer declared is about to go, so it is no rival.
        theirs = {
            (key.namespace, key.name): scale_target(hpa)
            for key, hpa in self.live.items()
            if key.kind == "HorizontalPodAutoscaler" and not objects.is_ours(hpa)
        }
        for autoscaler in autoscalers:
            ours, identity = _workload_key(autoscaler), (autoscaler.namespace, autoscaler.hpa_name)
            if ours not in self.live:
                names = [key.name for key in self.live if key[:2] == ours[:2]]
                nearest = difflib.get_close_matches(ours.name, names, n=1)
                yield f"{autoscaler} does not exist; " + (
                    f"did you mean {nearest[0]}?" if nearest else "deploy it first"
                )
            elif identity in theirs and theirs[identity] != ours:
                yield f"The HPA {'/'.join(identity)} scales {theirs[identity]}; give {autoscaler}'s entry another name"
            elif identity in theirs and (owner := _controller_of(self.hpa_of(autoscaler))):
                yield f"The HPA {identity[1]} belongs to {owner}, which would undo any change; scale {autoscaler} there"
            elif identity in theirs and not autoscaler.adopt:
                yield f"{autoscaler} has the hand-made HPA {identity[1]}; to take it over, add adopt: true to its entry"
            for rival, target in {**theirs, **declared}.items():
                if rival != identity and self._share_pods(ours, target):
                    adopt = f"add name: {rival[1]} and adopt: true to the entry" if target == ours else None
                    mend = adopt if adopt and rival not in declared else "keep one, or make the selectors differ"
                    yield f"The HPA {rival[1]} also covers the pods of {autoscaler}, and two would both stop; {mend}"

    def _share_pods(self, first: Key, second: Key) -> bool:
        if first.namespace != second.namespace or first not in self.live or second not in self.live:
            return False
        one, other = self.live[first]["spec"], self.live[second]["spec"]
        return any(
            objects.selects(selecting["selector"], selected["template"]["metadata"].get("labels", {}))
            for selecting, selected in ((one, other), (other, one))
        )


def warnings(autoscaler: Autoscaler, source: Source, workload: Manifest, nodes: Sequence[Manifest]) -> Iterator[str]:
    template, targets = workload["spec"]["template"], autoscaler.parsed_targets(source)
    resources = [container.get("resources", {}) for container in template["spec"]["containers"]]
    asked = [{*item.get("limits", {}), *item.get("requests", {})} for item in resources]
    gpus = {name for names in asked for name in names if name.startswith(_GPU_RESOURCES)}
    metrics = {target.metric for target in targets}

    if not metrics.isdisjoint(source.hpa_metrics.values()):
        if not gpus and _SUPERNODE_GPU not in template["metadata"].get("annotations", {}):
            yield f"{autoscaler} asks for no GPU resource, so no GPU metric will name its pods"
        if source is DCGM and (any(name.endswith(".shared") for name in gpus) or any(map(_shares_cards, nodes))):
            yield f"Cards in this cluster are shared, so the HPA of {autoscaler} may react to its neighbours' load"
    if not metrics.isdisjoint((source.hpa_metrics[MEMORY_USED], source.hpa_metrics[MEMORY_UTILIZATION])):
        yield (
            f"{autoscaler} scales on GPU memory, which PyTorch caches and vLLM reserves at start, so more replicas "
            "may never lower it. gpu_utilization or a queue length follows load better"
        )
    for target in targets:
        if target.is_resource and target.unit is Unit.PERCENT and not all(target.metric in names for names in asked):
            yield f"A container of {autoscaler} requests no {target.metric}, so a percentage of it cannot be known"


def _shares_cards(node: Manifest) -> bool:
    return bool(node["metadata"].get("labels", {}).get(SHARING_LABEL, "none") != "none")


def _controller_of(hpa: Manifest | None) -> str | None:
    owners = hpa["metadata"].get("ownerReferences", ()) if hpa else ()
    return next((f"{owner['kind']} {owner['name']}" for owner in owners if owner.get("controller")), None)


def _workload_key(autoscaler: Autoscaler) -> Key:
    return Key(autoscaler.kind, autoscaler.namespace, autoscaler.workload_name)


def scale_target(hpa: Manifest) -> Key:
    target = hpa["spec"]["scaleTargetRef"]
    return Key(target["kind"], hpa["metadata"]["namespace"], target["name"])
