"""Every object that the cluster should have, as a pure function of the settings and of what it has already."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import Any

from . import dashboard, exporters, objects, rules, scraping
from .catalog import DCGM
from .objects import Manifest
from .settings import Exporter, Settings

SNIPPETS = "gpu-monitoring"  # the ConfigMap with what must be put into other programs' configuration


def manifests(settings: Settings, daemon_sets: Sequence[Manifest], operator_kinds: Collection[str]) -> list[Manifest]:
    installed: list[Manifest] = []
    jobs: list[scraping.Job] = []
    for source in settings.sources:
        exporter = settings.exporters.get(source.name, Exporter())
        found = [item for item in exporters.among(daemon_sets, source) if not objects.is_ours(item)]
        if exporters.should_install(source, exporter, daemon_sets):
            installed += exporters.manifests(source, settings.namespace, exporter)
            found.append(installed[-1])
        jobs += [scraping.exporter_job(source, daemon_set) for daemon_set in found]
        jobs += [] if source.has_exporter else [scraping.supernode_job()]

    # The exporters need SYS_ADMIN and host paths, which a cluster's default pod security may forbid.
    security = {"pod-security.kubernetes.io/enforce": "privileged"} if installed else {}
    everything = [
        objects.make("Namespace", settings.namespace, labels=security),
        *installed,
        *_for_prometheus(settings, jobs if settings.scraping.enabled else [], operator_kinds),
        *_for_sidecar(settings),
        *(autoscaler.manifest(settings.source_of(autoscaler)) for autoscaler in settings.autoscalers),
    ]
    return [objects.as_ours(manifest) for manifest in everything]


def _for_prometheus(settings: Settings, jobs: list[scraping.Job], operator_kinds: Collection[str]) -> list[Manifest]:
    made: list[Manifest] = []
    snippets: dict[str, Any] = {}
    if "PodMonitor" in operator_kinds:
        made += [job.pod_monitor(settings.namespace, settings.scraping) for job in jobs]
    elif jobs:
        snippets["scrape-configs.yaml"] = {"scrape_configs": [job.scrape_config(settings.scraping) for job in jobs]}

    alerts = {"groups": rules.alert_groups(settings.sources, settings.autoscalers) + settings.alert_groups}
    if "PrometheusRule" in operator_kinds:
        made.append(objects.make("PrometheusRule", SNIPPETS, settings.namespace, settings.scraping.labels, spec=alerts))
    else:
        snippets["alert-rules.yaml"] = alerts

    if DCGM in settings.sources:
        snippets["adapter-rules.yaml"] = {"rules": rules.adapter_rules(settings.scraping.workload_label)}
    if snippets:
        data = {name: objects.as_yaml(content) for name, content in snippets.items()}
        made.append(objects.make("ConfigMap", SNIPPETS, settings.namespace, data=data))
    return made


def _for_sidecar(settings: Settings) -> list[Manifest]:
    sidecar = settings.sidecar
    if sidecar is None:
        return []
    data = {f"{item['uid']}.json": json.dumps(item, indent=1) for item in map(dashboard.for_source, settings.sources)}
    namespace = sidecar.namespace or settings.namespace
    config_map = objects.make("ConfigMap", "gpu-monitoring-dashboards", namespace, sidecar.labels, data=data)
    if sidecar.annotations:
        config_map["metadata"]["annotations"] = sidecar.annotations
    return [config_map]
