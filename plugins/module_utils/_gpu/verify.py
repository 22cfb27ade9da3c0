"""Follows a GPU metric from the exporter to the HPA, for each workload's own pods."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from statistics import mean

from .._common.errors import RefusalError, ServiceError
from .._common.findings import Finding
from . import desired, exporters, metrics_api, objects, queries, targets, workloads
from .autoscalers import Autoscaler
from .catalog import DCGM, MEMORY_USED, Source, Unit
from .kube import Kube
from .objects import Key, Manifest
from .prometheus import Prometheus
from .queries import Queries
from .settings import Settings

_WRONG_UNIT_FACTOR = 1000
_IDLE_BYTES = (2**20, 64 * 2**20)  # an unused card shows a few MiB. Less than 1 MiB means that MiB were read as bytes


class Verifier:
    def __init__(self, kube: Kube, settings: Settings, prometheus: Prometheus | None) -> None:
        self._kube = kube
        self._settings = settings
        self._prometheus = prometheus
        self._exporter_nodes: set[str] = set()
        self._scraped_pods: set[tuple[str, str]] | None = None

    def findings(self) -> Iterator[Finding]:
        live = workloads.read(self._kube, self._settings.autoscalers)
        daemon_sets = self._kube.find("DaemonSet")
        for source in self._settings.sources:
            if source.has_exporter:
                yield self._exporter(source, exporters.among(daemon_sets, source))
        if self._prometheus:
            yield from self._scraping(self._prometheus)
        for autoscaler in self._settings.autoscalers:
            yield from self._autoscaler(autoscaler, live.get(autoscaler.workload_key), live.get(autoscaler.hpa_key))

    def _exporter(self, source: Source, daemon_sets: list[Manifest]) -> Finding:
        if not daemon_sets:
            return Finding("exporter", False, f"The cluster has no {source.name} exporter. Run site.yml to install it.")
        names = ", ".join(str(Key.of(item)) for item in daemon_sets)
        ready = [pod for item in daemon_sets for pod in self._ready_pods(item)]
        self._exporter_nodes.update(pod["spec"].get("nodeName") for pod in ready)
        wanted = sum(item["status"].get("desiredNumberScheduled", 0) for item in daemon_sets)
        if not wanted:
            keys = "node_selector or tolerations" if any(map(objects.is_ours, daemon_sets)) else "`install: true`"
            advice = f"If the cluster has GPU nodes, set {keys} in gpu_monitoring_exporters.{source.name}."
            return Finding("exporter", False, f"{names} matches no node. {advice}")
        advice = "" if len(ready) >= wanted else " Run `kubectl describe pod` on its other pods to see why."
        return Finding("exporter", len(ready) >= wanted, f"{names} is ready on {len(ready)} of {wanted} nodes.{advice}")

    def _scraping(self, prometheus: Prometheus) -> Iterator[Finding]:
        scraped: set[tuple[str, str]] = set()
        try:
            for source in self._settings.sources:
                cards = len(prometheus.labels_of(Queries(source).whole_cards()))
                pods = prometheus.labels_of(Queries(source).pods(MEMORY_USED))
                scraped.update((labels.get("namespace", ""), labels["pod"]) for labels in pods)
                if cards or not source.has_exporter:  # super nodes have series only while GPU pods run there
                    detail = f"Prometheus has {source.name} metrics of {cards} cards and {len(pods)} pods."
                    yield Finding("prometheus", True, detail)
                else:
                    yield Finding("prometheus", False, self._why_not_scraped(prometheus, source))
            self._scraped_pods = scraped
        except ServiceError as error:
            yield Finding("prometheus", False, str(error))

    def _why_not_scraped(self, prometheus: Prometheus, source: Source) -> str:
        if prometheus.labels_of(f"up{{{queries.matches('job', source.job)}}}"):
            return (
                f"The scrape job {source.job} finds the exporter, but gets no {source.base_series} series from it. "
                f"Look for scrape errors at {prometheus.url}/targets."
            )
        return (
            f"Prometheus does not scrape the {source.name} exporter. With the Prometheus Operator, set "
            "gpu_monitoring_scraping.labels to the labels in its podMonitorSelector. Without it: "
            + desired.how_to_load(desired.SCRAPE_CONFIGS, self._kube.kubectl, self._settings.namespace)
        )

    def _autoscaler(self, autoscaler: Autoscaler, workload: Manifest | None, hpa: Manifest | None) -> Iterator[Finding]:
        if workload is None:
            advice = "Deploy it, or correct its name in gpu_monitoring_autoscalers."
            yield Finding("workload", False, f"{autoscaler} does not exist. {advice}")
        elif workload["spec"].get("replicas") == 0:
            yield Finding("workload", True, f"{autoscaler} is scaled to zero, which pauses its HPA.")
        elif not (pods := self._ready_pods(workload)):
            advice = "Run `kubectl describe pod` on its pods to see why."
            yield Finding("workload", False, f"{autoscaler} has no ready pod to measure. {advice}")
        else:
            source = self._settings.source_of(autoscaler)
            metrics = _pods_metrics(hpa or autoscaler.manifest(source))
            if not metrics.keys().isdisjoint(source.hpa_metrics.values()):
                yield from self._coverage(autoscaler, pods)
            for metric, target in metrics.items():
                yield from self._metric(workload, {pod["metadata"]["name"] for pod in pods}, metric, target)
            yield _hpa(autoscaler, hpa)

    def _coverage(self, autoscaler: Autoscaler, pods: list[Manifest]) -> Iterator[Finding]:
        nodes = {pod["spec"]["nodeName"] for pod in pods if not _is_on_supernode(pod)}
        if missing := ", ".join(sorted(nodes - self._exporter_nodes)):
            advice = "Check the exporter's pods, and its node_selector and tolerations in gpu_monitoring_exporters."
            yield Finding("exporter", False, f"No exporter is ready on {missing}, where {autoscaler} runs. {advice}")
        if self._scraped_pods is None:
            return
        if any((autoscaler.namespace, pod["metadata"]["name"]) in self._scraped_pods for pod in pods):
            yield Finding("prometheus", True, f"Prometheus has GPU metrics for the pods of {autoscaler}.")
        else:
            advice = "Check that the pods request a GPU, and that the exporter adds a pod label to its metrics."
            yield Finding("prometheus", False, f"Prometheus has no GPU metrics for the pods of {autoscaler}. {advice}")

    def _metric(self, workload: Manifest, pods: set[str], metric: str, target: Decimal) -> Iterator[Finding]:
        subject = f"{metric} for {Key.of(workload)}"
        try:
            values = self._samples(workload, pods, metric)
        except RefusalError as error:
            yield Finding("metrics API", False, f"The HPA cannot get {subject}. {error}")
            return
        unit, live = targets.unit_of(metric), mean(values.values())
        reading = f"{subject} is {targets.as_text(live, unit)}"
        yield Finding("metrics API", True, f"{reading}, measured on {len(values)} of {len(pods)} pods.")
        # A value near zero means an idle pod, not a wrong unit.
        idle = unit is Unit.PERCENT or live < 1 or (unit is Unit.BYTES and _IDLE_BYTES[0] <= live < _IDLE_BYTES[1])
        if live >= target * _WRONG_UNIT_FACTOR or (target >= live * _WRONG_UNIT_FACTOR and not idle):
            advice = f"They differ by a factor of {_WRONG_UNIT_FACTOR} or more, so check the target's unit."
            yield Finding("target", False, f"{reading}, but the target is {targets.as_text(target, unit)}. {advice}")

    def _samples(self, workload: Manifest, pods: set[str], metric: str) -> dict[str, Decimal]:
        """The values of these pods. If there are none, raises RefusalError with the reason."""
        try:
            path = metrics_api.path(self._kube)
            if path is None:
                raise RefusalError(
                    "The cluster has no custom metrics API. Unless it is Tencent's TKE, install prometheus-adapter."
                )
            values = metrics_api.samples(self._kube, path, workload, metric)
            if own := {name: value for name, value in values.items() if name in pods}:
                return own
            served = {item["name"] for item in (self._kube.get_path(path) or {}).get("resources") or ()}
        except ServiceError as error:
            raise RefusalError(f"The custom metrics API fails, so read the log of its provider. {error}") from None
        if values or f"pods/{metric}" in served:
            found = f"values only for other pods, such as {min(values)}" if values else "no values for these pods"
            raise RefusalError(
                f"The custom metrics API has {found}. In Prometheus, the label `pod` of the series behind {metric} "
                "must name the workload's pods. If it names the exporter, set `honor_labels: true` in the scrape job."
            )
        advice = "Check the metric's name, and that the API's provider is configured to serve it."
        if metric in DCGM.hpa_metrics.values():
            advice = desired.how_to_load(desired.ADAPTER_RULES, self._kube.kubectl, self._settings.namespace)
        raise RefusalError(f"The custom metrics API does not list the metric. {advice}")

    def _ready_pods(self, owner: Manifest) -> list[Manifest]:
        selector = objects.selector_text(owner["spec"]["selector"])
        return list(filter(_is_ready, self._kube.find("Pod", owner["metadata"]["namespace"], selector)))


def _hpa(autoscaler: Autoscaler, hpa: Manifest | None) -> Finding:
    subject = f"The HPA {autoscaler.namespace}/{autoscaler.hpa_name}"
    if hpa is None:
        return Finding("HPA", False, f"{subject} does not exist. Run site.yml to create it.")
    if (scaled := workloads.scaled_by(hpa)) != autoscaler.workload_key:
        advice = f"Set another `name` (the HPA's name) in the entry for {autoscaler} in gpu_monitoring_autoscalers."
        return Finding("HPA", False, f"{subject} scales {scaled}, not {autoscaler}. {advice}")
    conditions = {item["type"]: item for item in hpa.get("status", {}).get("conditions", ())}
    for condition in (conditions.get("AbleToScale"), conditions.get("ScalingActive")):
        if condition is None:
            return Finding("HPA", False, f"{subject} has no status yet. Verify again in a minute.")
        if condition["status"] != "True":
            return Finding("HPA", False, f"{subject} cannot scale ({condition['reason']}): {condition['message']}")
    limits = f"{hpa['spec'].get('minReplicas', 1)} to {hpa['spec']['maxReplicas']}"
    return Finding("HPA", True, f"{subject} wants {hpa['status']['desiredReplicas']} replicas. Its range is {limits}.")


def _pods_metrics(hpa: Manifest) -> dict[str, Decimal]:
    """The target of each metric of the type Pods."""
    from kubernetes.utils import parse_quantity

    metrics = (metric["pods"] for metric in hpa["spec"]["metrics"] if metric["type"] == "Pods")
    return {item["metric"]["name"]: parse_quantity(item["target"]["averageValue"]) for item in metrics}


def _is_ready(pod: Manifest) -> bool:
    conditions = pod["status"].get("conditions", ())
    ready = any(item["type"] == "Ready" and item["status"] == "True" for item in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def _is_on_supernode(pod: Manifest) -> bool:
    marked = pod["metadata"].get("annotations", {}).get("tke.cloud.tencent.com/pod-type") == "eklet"
    return bool(marked or pod["spec"]["nodeName"].startswith("eklet-"))
