"""Rules for prometheus-adapter, and alert rules for Prometheus."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .._grafana.alerts import alert
from . import queries
from .autoscalers import Autoscaler
from .catalog import DCGM, MEMORY_UTILIZATION, Source
from .objects import Manifest

HPA = "kube_horizontalpodautoscaler"
_NEARLY_FULL_PERCENT = 95  # above the 90% that vLLM reserves at start


def adapter_rules(workload_label: str) -> list[Manifest]:
    pod, namespace = workload_label, workload_label.replace("pod", "namespace")
    cards = ", ".join(("<<.GroupBy>>", *DCGM.card_labels))
    return [
        {
            "seriesQuery": f'{DCGM.heartbeat}{{{namespace}!="",{pod}!=""}}',
            "resources": {"overrides": {namespace: {"resource": "namespace"}, pod: {"resource": "pod"}}},
            "name": {"matches": f"^{DCGM.heartbeat}$", "as": name},
            "metricsQuery": (
                f"{reading.across_cards} by (<<.GroupBy>>) "
                f"(max by ({cards}) ({queries.fill(DCGM.cards[reading], '<<.LabelMatchers>>')}))"
            ),
        }
        for reading, name in DCGM.hpa_metrics.items()
    ]


def alert_groups(sources: Sequence[Source], autoscalers: Sequence[Autoscaler]) -> list[Manifest]:
    groups = [{"name": source.job, "rules": list(_source_alerts(source))} for source in sources]
    if autoscalers:
        groups.append({"name": "gpu-monitoring-autoscalers", "rules": list(_autoscaler_alerts(autoscalers))})
    return groups


def _source_alerts(source: Source) -> Iterator[Manifest]:
    every = queries.Queries(source)
    full = f"{every.pods(MEMORY_UTILIZATION, across_cards='max')} > {_NEARLY_FULL_PERCENT}"
    if source.pods:  # a pod's figure is the mean of its cards, which hides a full one
        full += f" or ({every.all_cards(MEMORY_UTILIZATION)}) > {_NEARLY_FULL_PERCENT}"
    yield alert(
        "GpuMemoryNearlyFull",
        full,
        "5m",
        "{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}"
        "{{ else }}Card {{ $labels.card }} of {{ $labels.node }}{{ end }}"
        ' uses {{ printf "%.0f" $value }}% of its GPU memory, '
        "so its next allocation may fail with CUDA out of memory.",
    )
    # Any target that lately had GPU series counts, whichever job scrapes it. Most super-node pods have no GPU.
    expected = f"last_over_time({source.heartbeat}[6h])" + f' or up{{job="{source.job}"}}' * source.has_exporter
    down = f"up == 0 and on (job, instance) ({expected})"
    if source.has_exporter:  # a pod that never starts is no target at all
        names = queries.matches("daemonset", ".*dcgm-exporter.*" if source is DCGM else ".*gpu-exporter.*")
        down += f" or kube_daemonset_status_number_unavailable{{{names}}} > 0"
    yield alert(
        "GpuExporterDown",
        down,
        "5m",
        "GPU metrics are missing from {{ or $labels.daemonset $labels.instance }}.",
    )


def _autoscaler_alerts(autoscalers: Sequence[Autoscaler]) -> Iterator[Manifest]:
    names = defaultdict(list)
    for autoscaler in autoscalers:
        names[autoscaler.namespace].append(autoscaler.hpa_name)
    replicas = " or ".join(
        f"{HPA}_status_current_replicas{{{queries.matches('namespace', queries.one_of([namespace]))},"
        f"{queries.matches('horizontalpodautoscaler', queries.one_of(names[namespace]))}}}"
        for namespace in sorted(names)
    )
    subject = "{{ $labels.namespace }}/{{ $labels.horizontalpodautoscaler }}"
    yield alert(
        "GpuAutoscalerAtMaximum",
        f"({replicas}) >= ({HPA}_spec_max_replicas > {HPA}_spec_min_replicas)",
        "15m",
        f"{subject} stays at its maximum of {{{{ $value }}}} replicas. It needs more, or its target is too low.",
    )
    # A workload scaled to zero by hand also turns its HPA inactive.
    yield alert(
        "GpuAutoscalerWithoutMetric",
        f'{HPA}_status_condition{{condition="ScalingActive",status="false"}} == 1 '
        f"and ignoring (condition, status) (({replicas}) > 0)",
        "10m",
        f"{subject} gets no metric and does not scale. playbooks/verify.yml names the broken link.",
    )
