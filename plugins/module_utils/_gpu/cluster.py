"""Brings a cluster to what is declared: read, dry-run everything, and only then write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._common.errors import RefusalError
from .._common.outcome import Outcome
from . import desired, exporters, metrics_api, objects, workloads
from .autoscalers import Autoscaler
from .catalog import DCGM, SOURCES
from .kube import Kube, KubeError
from .objects import Key, Manifest
from .settings import Settings
from .workloads import Workloads

# The namespace is not among them: deleting it would delete whatever others have put there.
_REMOVABLE = (
    "HorizontalPodAutoscaler",
    "DaemonSet",
    "ClusterRoleBinding",
    "ClusterRole",
    "ServiceAccount",
    "ConfigMap",
)
_OPERATOR_KINDS = ("PodMonitor", "PrometheusRule")
_SERVER_KEPT = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "uid")


@dataclass(frozen=True)
class Step:
    live: Manifest | None
    manifest: Manifest | None = None  # None to delete
    result: Manifest | None = None  # what the server would store

    @property
    def key(self) -> Key:
        return Key.of(self.manifest or self.live or {})

    def __str__(self) -> str:
        if not self.live or not self.manifest:
            return f"{'create' if self.manifest else 'delete'} {self.key}"
        return f"{'update' if objects.is_ours(self.live) else 'adopt'} {self.key}"


def read_workloads(kube: Kube, autoscalers: Sequence[Autoscaler]) -> Workloads:
    kinds = ("Deployment", "StatefulSet", "HorizontalPodAutoscaler")
    namespaces = {autoscaler.namespace for autoscaler in autoscalers}
    return Workloads({Key.of(item): item for name in namespaces for kind in kinds for item in kube.find(kind, name)})


def converge(kube: Kube, settings: Settings, check_mode: bool) -> Outcome:
    found = read_workloads(kube, settings.autoscalers)
    if faults := list(found.faults(settings.autoscalers)):
        raise RefusalError("\n".join(faults))
    operator_kinds = list(filter(kube.serves, _OPERATOR_KINDS))
    daemon_sets = kube.find("DaemonSet")
    wanted = desired.manifests(settings, daemon_sets, operator_kinds)
    ours = _ours(kube, operator_kinds)

    # Deletions first, so that a renamed HPA never has its former self for a rival.
    keys = set(map(Key.of, wanted))
    steps = [Step(live) for key, live in ours.items() if key not in keys]
    steps += filter(None, (_step(kube, manifest, {**ours, **found.live}, settings.namespace) for manifest in wanted))

    outcome = _describe(steps)
    outcome.warnings += _warnings(kube, settings, found)
    outcome.warnings += _unused_settings(settings, daemon_sets)
    outcome.warnings += _hand_over_notes(steps, settings.namespace)
    _carry_out(kube, () if check_mode else steps)
    return outcome


def remove(kube: Kube, check_mode: bool) -> Outcome:
    steps = [Step(live) for live in _ours(kube, list(filter(kube.serves, _OPERATOR_KINDS))).values()]
    _carry_out(kube, () if check_mode else steps)
    return _describe(steps)


def _ours(kube: Kube, operator_kinds: Sequence[str]) -> dict[Key, Manifest]:
    label = objects.selector_text({"matchLabels": objects.OUR_LABEL})
    labelled = (item for kind in (*operator_kinds, *_REMOVABLE) for item in kube.find(kind, labels=label))
    return {Key.of(item): item for item in labelled if objects.is_ours(item)}


def _step(kube: Kube, manifest: Manifest, known: Mapping[Key, Manifest], our_namespace: str) -> Step | None:
    key = Key.of(manifest)
    live = known.get(key) or kube.get(key)
    # Whether a hand-made HPA may be adopted has been settled by now.
    if live and not objects.is_ours(live) and key.kind != "HorizontalPodAutoscaler":
        if key.kind == "Namespace":
            return None
        raise RefusalError(f"{key} exists and is not ours; delete it, or choose another gpu_monitoring_namespace")
    try:
        result = kube.apply(manifest, dry_run=True)
    except KubeError as error:
        if error.status != 404 or key.namespace != our_namespace:
            raise RefusalError(f"The cluster would refuse {key}, so nothing was changed. {error}") from None
        result = manifest  # its namespace is yet to be made
    return None if live and _essence(live) == _essence(result) else Step(live, manifest, result)


def _carry_out(kube: Kube, steps: Sequence[Step]) -> None:
    for step in steps:
        if step.manifest:
            kube.apply(step.manifest)
        elif step.live:
            kube.delete(step.live)


def _describe(steps: Sequence[Step]) -> Outcome:
    outcome = Outcome(list(map(str, steps)))
    for step in steps:
        before, after = (objects.as_yaml(_essence(item)) if item else "" for item in (step.live, step.result))
        outcome.add_diff(str(step.key), before, after)
    return outcome


def _essence(item: Manifest) -> Manifest:
    metadata = {key: value for key, value in item["metadata"].items() if key not in _SERVER_KEPT}
    return {**{key: value for key, value in item.items() if key != "status"}, "metadata": metadata}


def _warnings(kube: Kube, settings: Settings, found: Workloads) -> Iterator[str]:
    nodes = (
        kube.find("Node", labels=workloads.SHARING_LABEL) if settings.autoscalers and DCGM in settings.sources else []
    )
    for autoscaler in settings.autoscalers:
        source, workload, hpa = settings.source_of(autoscaler), found.of(autoscaler), found.hpa_of(autoscaler)
        if workload:
            yield from workloads.warnings(autoscaler, source, workload, nodes)
            if hpa and not objects.is_ours(hpa):
                yield metrics_api.forecast(kube, autoscaler, source, workload, hpa)


def _unused_settings(settings: Settings, daemon_sets: Sequence[Manifest]) -> Iterator[str]:
    for name, exporter in settings.exporters.items():
        if exporter.install is None and not exporters.should_install(SOURCES[name], exporter, daemon_sets):
            yield f"gpu_monitoring_exporters.{name} is unused, as the cluster has an exporter; or add install: true"


def _hand_over_notes(steps: Sequence[Step], namespace: str) -> Iterator[str]:
    """Said only when a snippet changes, since that is when someone has to act."""
    for step in steps:
        if step.manifest and step.key == ("ConfigMap", namespace, desired.SNIPPETS):
            before = (step.live or {}).get("data", {})
            if changed := [name for name, text in step.manifest["data"].items() if before.get(name) != text]:
                yield f"Load {', '.join(changed)} from {step.key} into Prometheus or its adapter, as each name says"
