"""Follows a GPU metric from the exporter to the HPA, for each workload's own pods."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from .._common.errors import RefusalError
from .._common.findings import Finding
from . import exporters, metrics_api, objects, queries, targets
from .autoscalers import Autoscaler
from .catalog import DCGM, MEMORY_USED, Source, Unit
from .cluster import read_workloads
from .desired import SNIPPETS
from .kube import Kube, KubeError
from .objects import Key, Manifest
from .queries import Queries
from .settings import Settings
from .workloads import scale_target

_FAR_OFF = 1000
_IDLE_BYTES = (2**20, 64 * 2**20)  # an empty card shows a few MiB; less than one is MiB taken for bytes


class Prometheus:
    def __init__(self, options: Mapping[str, Any]) -> None:
        import requests

        self._url = options["url"].rstrip("/") + "/api/v1/query"
        self._session = requests.Session()
        self._verify = options.get("ca_file") or True
        if options.get("token"):
            self._session.headers["Authorization"] = f"Bearer {options['token'].strip()}"
        elif options.get("username"):
            self._session.auth = (options["username"], options.get("password") or "")

    def labels_of(self, query: str) -> list[dict[str, str]]:
        try:
            response = self._session.post(self._url, {"query": query}, timeout=30, verify=self._verify)
            if not response.ok:
                raise RefusalError(f"it answers HTTP {response.status_code} {response.reason}")
            return [series["metric"] for series in response.json()["data"]["result"]]
        except (OSError, KeyError, TypeError) as error:
            raise RefusalError(f"it gives no usable answer ({type(error).__name__}); check its url") from None


def findings(kube: Kube, settings: Settings, prometheus: Prometheus | None) -> list[Finding]:
    return list(_Chain(kube, settings, prometheus).follow())


class _Chain:
    def __init__(self, kube: Kube, settings: Settings, prometheus: Prometheus | None) -> None:
        self._kube = kube
        self._settings = settings
        self._prometheus = prometheus
        self._workloads = read_workloads(kube, settings.autoscalers)
        self._exporter_nodes: set[str] = set()
        self._scraped_pods: set[tuple[str, str]] | None = None

    def follow(self) -> Iterator[Finding]:
        daemon_sets = self._kube.find("DaemonSet")
        for source in self._settings.sources:
            if source.has_exporter:
                yield self._exporter(source, exporters.among(daemon_sets, source))
        if self._prometheus:
            yield from self._scraping(self._prometheus)
        for autoscaler in self._settings.autoscalers:
            yield from self._autoscaler(autoscaler)

    def _exporter(self, source: Source, daemon_sets: list[Manifest]) -> Finding:
        if not daemon_sets:
            return Finding("exporter", False, f"the cluster has none for {source.name}; run site.yml")
        names = ", ".join(str(Key.of(item)) for item in daemon_sets)
        pods = [pod for item in daemon_sets for pod in self._pods(item)]
        self._exporter_nodes.update(pod["spec"].get("nodeName") for pod in pods if _is_ready(pod))
        wanted = sum(item["status"].get("desiredNumberScheduled", 0) for item in daemon_sets)
        if not wanted:
            keys = "node_selector or tolerations" if any(map(objects.is_ours, daemon_sets)) else "install: true"
            mend = f"set {keys} in gpu_monitoring_exporters.{source.name}"
            return Finding("exporter", False, f"{names} matches no node; if there are GPU nodes, {mend}")
        ready = sum(map(_is_ready, pods))
        return Finding("exporter", ready >= wanted, f"{names} is ready on {ready} of {wanted} nodes")

    def _scraping(self, prometheus: Prometheus) -> Iterator[Finding]:
        scraped: set[tuple[str, str]] = set()
        try:
            for source in self._settings.sources:
                cards = len(prometheus.labels_of(Queries(source).whole_cards()))
                pods = prometheus.labels_of(Queries(source).pods(MEMORY_USED))
                scraped.update((labels.get("namespace", ""), labels["pod"]) for labels in pods)
                if cards or not source.has_exporter:  # super nodes have series only while GPU pods run there
                    yield Finding("prometheus", True, f"it has {cards} cards and {len(pods)} pods of {source.name}")
                else:
                    yield Finding("prometheus", False, self._why_not_scraped(prometheus, source))
        except RefusalError as error:
            yield Finding("prometheus", False, str(error))
        else:
            self._scraped_pods = scraped

    def _why_not_scraped(self, prometheus: Prometheus, source: Source) -> str:
        if prometheus.labels_of(f"up{{{queries.matches('job', source.job)}}}"):
            return f"job {source.job} has targets but no {source.heartbeat}; see its targets page"
        return (
            f"it does not scrape the {source.name} exporter; give gpu_monitoring_scraping.labels the labels that its "
            f"podMonitorSelector wants, or load scrape-configs.yaml from ConfigMap {SNIPPETS}"
        )

    def _autoscaler(self, autoscaler: Autoscaler) -> Iterator[Finding]:
        workload, hpa = self._workloads.of(autoscaler), self._workloads.hpa_of(autoscaler)
        if workload is None:
            yield Finding("workload", False, f"{autoscaler} does not exist")
            return
        if workload["spec"].get("replicas") == 0:
            yield Finding("workload", True, f"{autoscaler} is scaled to zero, which pauses its HPA")
            return
        pods = list(filter(_is_ready, self._pods(workload)))
        if not pods:
            yield Finding("workload", False, f"{autoscaler} has no ready pod to measure")
            return
        source = self._settings.source_of(autoscaler)
        metrics = _pods_metrics(hpa or autoscaler.manifest(source))
        if not metrics.keys().isdisjoint(source.hpa_metrics.values()):
            yield from self._coverage(autoscaler, pods)
        names = {pod["metadata"]["name"] for pod in pods}
        for metric, target in metrics.items():
            yield from self._metric(autoscaler, workload, names, metric, target)
        yield _hpa(autoscaler, hpa)

    def _coverage(self, autoscaler: Autoscaler, pods: list[Manifest]) -> Iterator[Finding]:
        on_own_nodes = (pod for pod in pods if not _is_on_supernode(pod))
        if bare := sorted({pod["spec"]["nodeName"] for pod in on_own_nodes} - self._exporter_nodes):
            yield Finding("exporter", False, f"none is ready on {', '.join(bare)}, where {autoscaler} runs")
        if self._scraped_pods is not None:
            if any((autoscaler.namespace, pod["metadata"]["name"]) in self._scraped_pods for pod in pods):
                yield Finding("prometheus", True, f"it has GPU series for the pods of {autoscaler}")
            else:
                mend = "they must ask for a GPU resource, and the exporter must map cards to pods"
                yield Finding("prometheus", False, f"no GPU series names a pod of {autoscaler}; {mend}")

    def _metric(
        self, autoscaler: Autoscaler, workload: Manifest, pods: set[str], metric: str, target: Decimal
    ) -> Iterator[Finding]:
        values, fault = self._samples(workload, metric)
        own = {name: value for name, value in values.items() if name in pods}
        if not own:
            others = f"its samples name other pods, such as {min(values, default='')}, so the HPA stands still"
            yield Finding("metrics API", False, f"{metric} for {autoscaler}: {fault or others}")
            return
        unit, live = targets.unit_of(metric), metrics_api.mean(own)
        reading = f"{metric} for {autoscaler} is {targets.for_people(live, unit)}"
        yield Finding("metrics API", True, f"{reading}, from {len(own)} of {len(pods)} pods")
        # A value near zero is an idle pod, not a wrong unit.
        idle = unit is Unit.PERCENT or live < 1 or (unit is Unit.BYTES and _IDLE_BYTES[0] <= live < _IDLE_BYTES[1])
        if live >= target * _FAR_OFF or (target >= live * _FAR_OFF and not idle):
            detail = f"{reading} and its target {targets.for_people(target, unit)}, a thousand times apart or more"
            yield Finding("target", False, f"{detail}; check the unit")

    def _samples(self, workload: Manifest, metric: str) -> tuple[dict[str, Decimal], str | None]:
        try:
            path = metrics_api.path(self._kube)
            if path is None:
                return {}, "the cluster has no custom metrics API; without TKE's, install prometheus-adapter"
            if values := metrics_api.samples(self._kube, path, workload, metric):
                return values, None
            served = {item["name"] for item in (self._kube.get_path(path) or {}).get("resources") or ()}
        except KubeError as error:
            return {}, f"the API is registered but fails ({error})"
        if f"pods/{metric}" in served:
            return {}, "the API knows the metric, but has no sample for these pods"
        mend = f"load adapter-rules.yaml from ConfigMap {SNIPPETS}" if metric in DCGM.hpa_metrics.values() else None
        return {}, f"the API does not list the metric; {mend or 'check its name, and that this provider serves it'}"

    def _pods(self, owner: Manifest) -> list[Manifest]:
        return self._kube.find("Pod", owner["metadata"]["namespace"], objects.selector_text(owner["spec"]["selector"]))


def _hpa(autoscaler: Autoscaler, hpa: Manifest | None) -> Finding:
    if hpa is None:
        return Finding("HPA", False, f"{autoscaler} has none named {autoscaler.hpa_name}; run site.yml")
    if (target := scale_target(hpa)) != (autoscaler.kind, autoscaler.namespace, autoscaler.workload_name):
        return Finding("HPA", False, f"{autoscaler.hpa_name} scales {target}, not {autoscaler}")
    status = hpa.get("status", {})
    conditions = {item["type"]: item for item in status.get("conditions", ())}
    for name in ("AbleToScale", "ScalingActive"):
        condition = conditions.get(name, {"status": "Unknown", "reason": "no verdict yet", "message": "try again"})
        if condition["status"] != "True":
            return Finding("HPA", False, f"{autoscaler.hpa_name}: {condition['reason']}: {condition['message']}")
    limits = f"{hpa['spec'].get('minReplicas', 1)} to {hpa['spec']['maxReplicas']}"
    return Finding("HPA", True, f"{autoscaler.hpa_name} wants {status['desiredReplicas']} replicas, of {limits}")


def _pods_metrics(hpa: Manifest) -> dict[str, Decimal]:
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
