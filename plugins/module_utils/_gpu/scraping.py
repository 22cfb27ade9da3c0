"""One description of what to scrape, written as a PodMonitor or as a plain scrape job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import exporters, objects
from .catalog import TKE_SUPERNODE, Source
from .objects import Key, Manifest
from .settings import Scraping

Rule = dict[str, Any]

_POD = "__meta_kubernetes_pod_"
_OPERATOR_NAMES = {"source_labels": "sourceLabels", "target_label": "targetLabel"}


@dataclass(frozen=True)
class Job:
    name: str
    namespace: str | None  # None for all
    selector: Mapping[str, Any]
    relabelings: list[Rule]
    metric_relabelings: list[Rule]
    parameters: Mapping[str, list[str]] = field(default_factory=dict)

    def scrape_config(self, scraping: Scraping) -> Manifest:
        discovery: Manifest = {"role": "pod"}
        if self.namespace:
            discovery["namespaces"] = {"names": [self.namespace]}
            discovery["selectors"] = [{"role": "pod", "label": objects.selector_text(self.selector)}]
        return {
            "job_name": self.name,
            "scrape_interval": scraping.interval,
            "honor_labels": True,
            "params": self.parameters,
            "kubernetes_sd_configs": [discovery],
            "relabel_configs": self.relabelings,
            "metric_relabel_configs": self.metric_relabelings,
        }

    def pod_monitor(self, namespace: str, scraping: Scraping) -> Manifest:
        endpoint = {
            "interval": scraping.interval,
            "honorLabels": True,
            "params": self.parameters,
            "relabelings": _for_operator(self.relabelings),
            "metricRelabelings": _for_operator(self.metric_relabelings),
        }
        spec = {
            "namespaceSelector": {"matchNames": [self.namespace]} if self.namespace else {"any": True},
            "selector": self.selector,
            "podMetricsEndpoints": [endpoint],
        }
        return objects.make("PodMonitor", self.name, namespace, scraping.labels, spec=spec)


def exporter_job(source: Source, daemon_set: Manifest) -> Job:
    key = Key.of(daemon_set)
    relabelings = [
        *_common(source, exporters.port_of(daemon_set, source)),
        _copy(f"{_POD}node_name", "node"),
        # The Prometheus Operator adds these labels, and every unallocated card would get the exporter's pod.
        {"action": "labeldrop", "regex": "namespace|pod|container"},
    ]
    name = f"{source.job}-{key.namespace}-{key.name}"
    return Job(name, key.namespace, daemon_set["spec"]["selector"], relabelings, [])


def supernode_job() -> Job:
    """On a super node each pod is a machine of its own, and serves its own metrics."""
    source = TKE_SUPERNODE
    relabelings = [
        # A serverless cluster has only super nodes, and does not mark its pods.
        _keep("eklet;.*|.*;eklet-.*", f"{_POD}annotation_tke_cloud_tencent_com_pod_type", f"{_POD}node_name"),
        *_common(source, source.port),
        {
            "source_labels": [f"{_POD}ip", f"{_POD}annotation_eks_tke_cloud_tencent_com_metrics_port"],
            "regex": r"(.+);(\d+)",
            "target_label": "__address__",
            "replacement": "${1}:${2}",
        },
        _copy("__meta_kubernetes_namespace", "namespace"),
        _copy(f"{_POD}name", "pod"),
        {"action": "labeldrop", "regex": "container"},  # so that a pod with several containers is scraped once
    ]
    # Each pod also serves all node_exporter metrics, which we drop. On TKE, collect[] names a collector to skip.
    return Job(source.job, None, {}, relabelings, [_keep("|".join(source.series), "__name__")], {"collect[]": ["ipvs"]})


def _common(source: Source, port: int) -> list[Rule]:
    # The port is given by number, because the platform's exporters may declare no named port.
    return [
        _keep("Running", f"{_POD}phase"),
        {"source_labels": [f"{_POD}ip"], "target_label": "__address__", "replacement": f"${{1}}:{port}"},
        {"target_label": "job", "replacement": source.job},
    ]


def _keep(pattern: str, *labels: str) -> Rule:
    return {"action": "keep", "source_labels": list(labels), "regex": pattern}


def _copy(label: str, to_label: str) -> Rule:
    return {"source_labels": [label], "target_label": to_label}


def _for_operator(rules: list[Rule]) -> list[Rule]:
    return [{_OPERATOR_NAMES.get(key, key): value for key, value in rule.items()} for rule in rules]
