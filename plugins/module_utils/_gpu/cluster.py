"""Makes a cluster match the settings: read, dry-run every write, and only then write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._common.errors import RefusalError, ServiceError
from .._common.outcome import Outcome
from . import desired, exporters, metrics_api, objects, workloads
from .catalog import DCGM, SOURCES
from .kube import Kube
from .objects import HPA, Key, Manifest
from .settings import Settings

# Namespace is left out: deleting a namespace would also delete other people's objects in it.
_DELETABLE_KINDS = (HPA, "DaemonSet", "ClusterRoleBinding", "ClusterRole", "ServiceAccount", "ConfigMap")
_OPERATOR_KINDS = ("PodMonitor", "PrometheusRule")
_SERVER_FIELDS = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "uid")


@dataclass(frozen=True)
class Change:
    key: Key
    live: Manifest | None
    manifest: Manifest | None = None  # None to delete the object
    result: Manifest | None = None  # what the server would store

    def __str__(self) -> str:
        if not self.live or not self.manifest:
            return f"{'create' if self.manifest else 'delete'} {self.key}"
        return f"{'update' if objects.is_ours(self.live) else 'adopt'} {self.key}"


def converge(kube: Kube, settings: Settings, check_mode: bool) -> Outcome:
    found = workloads.read(kube, settings.autoscalers)
    if faults := list(workloads.faults(found, settings.autoscalers)):
        raise RefusalError("\n".join(faults))
    operator_kinds = list(filter(kube.serves, _OPERATOR_KINDS))
    daemon_sets = kube.find("DaemonSet")
    wanted = {Key.of(item): item for item in desired.manifests(settings, daemon_sets, operator_kinds)}
    ours = _ours(kube, operator_kinds)

    # Deletions come first, so that a workload never has two HPAs while its HPA is renamed.
    changes = [Change(key, live) for key, live in ours.items() if key not in wanted]
    changes += filter(None, (_plan(kube, manifest, ours | found, settings.namespace) for manifest in wanted.values()))
    return _apply(kube, changes, list(_warnings(kube, settings, found, daemon_sets)), check_mode)


def remove(kube: Kube, check_mode: bool) -> Outcome:
    ours = _ours(kube, list(filter(kube.serves, _OPERATOR_KINDS)))
    return _apply(kube, [Change(key, live) for key, live in ours.items()], [], check_mode)


def _ours(kube: Kube, operator_kinds: Sequence[str]) -> dict[Key, Manifest]:
    label = objects.selector_text({"matchLabels": objects.OUR_LABEL})
    labelled = (item for kind in (*operator_kinds, *_DELETABLE_KINDS) for item in kube.find(kind, labels=label))
    return {Key.of(item): item for item in labelled if objects.is_ours(item)}


def _plan(kube: Kube, manifest: Manifest, known: Mapping[Key, Manifest], our_namespace: str) -> Change | None:
    key = Key.of(manifest)
    live = known.get(key) or kube.get(key)
    # workloads.faults has already refused each HPA that may not be adopted.
    if live and not objects.is_ours(live) and key.kind != HPA:
        if key.kind == "Namespace":
            return None
        raise RefusalError(
            f"{key} exists and was not made by this role. Delete it, or choose another gpu_monitoring_namespace."
        )
    try:
        result = kube.apply(manifest, dry_run=True)
    except ServiceError as error:
        if error.status != 404 or key.namespace != our_namespace:
            raise RefusalError(f"The dry run of {key} failed, so nothing was changed. {error}") from None
        result = manifest  # its namespace does not exist yet
    return None if live and _comparable(live) == _comparable(result) else Change(key, live, manifest, result)


def _apply(kube: Kube, changes: Sequence[Change], warnings: list[str], check_mode: bool) -> Outcome:
    outcome = Outcome(warnings=warnings)
    with outcome.reported_on_failure():
        for change in changes:
            if change.manifest and not check_mode:
                kube.apply(change.manifest)
            elif change.live and not check_mode:
                kube.delete(change.live)
            outcome.changes.append(str(change))
            before, after = (
                objects.as_yaml(_comparable(item)) if item else "" for item in (change.live, change.result)
            )
            outcome.add_diff(str(change.key), before, after)
            outcome.warnings += _files_to_load(kube, change)
    return outcome


def _comparable(item: Manifest) -> Manifest:
    metadata = {key: value for key, value in item["metadata"].items() if key not in _SERVER_FIELDS}
    return {**{key: value for key, value in item.items() if key != "status"}, "metadata": metadata}


def _warnings(kube: Kube, settings: Settings, found: dict[Key, Manifest], daemon_sets: list[Manifest]) -> Iterator[str]:
    scales_on_dcgm = settings.autoscalers and DCGM in settings.sources
    nodes = kube.find("Node", labels=workloads.SHARING_LABEL) if scales_on_dcgm else []
    for autoscaler in settings.autoscalers:
        source, workload = settings.source_of(autoscaler), found[autoscaler.workload_key]
        yield from workloads.warnings(autoscaler, source, workload, nodes)
        if (hpa := found.get(autoscaler.hpa_key)) and not objects.is_ours(hpa):
            yield metrics_api.forecast(kube, autoscaler, source, workload, hpa)
    for name, exporter in settings.exporters.items():
        if exporter.install is None and not exporters.should_install(SOURCES[name], exporter, daemon_sets):
            yield (
                f"gpu_monitoring_exporters.{name} has no effect, because the cluster has its own {name} exporter. "
                "Remove the setting, or add `install: true` to it to install a second exporter."
            )


def _files_to_load(kube: Kube, change: Change) -> Iterator[str]:
    if change.manifest and (change.key.kind, change.key.name) == ("ConfigMap", desired.NAME):
        for name, text in change.manifest["data"].items():
            if (change.live or {}).get("data", {}).get(name) != text:
                steps = desired.how_to_load(name, kube.kubectl, change.key.namespace)
                yield f"{name} in {change.key} has new content, which this role cannot load for you. {steps}"
