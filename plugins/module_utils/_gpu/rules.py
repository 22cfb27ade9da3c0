"""Rules for prometheus-adapter, and alert rules for Prometheus."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .._grafana.alerts import alert
from . import queries
from .autoscalers import Autoscaler
from .catalog import DCGM, MEMORY_UTILIZATION, Source
from .objects import Manifest

HPA_SERIES = "kube_horizontalpodautoscaler"
_NEARLY_FULL_PERCENT = 95  # above the 90% that vLLM reserves at start


def adapter_rules(workload_label: str) -> list[Manifest]:
    pod, namespace = workload_label, workload_label.replace("pod", "namespace")
    cards = ", ".join(("<<.GroupBy>>", *DCGM.card_labels))
    return [
        {
            "seriesQuery": f'{DCGM.base_series}{{{namespace}!="",{pod}!=""}}',
            "resources": {"overrides": {namespace: {"resource": "namespace"}, pod: {"resource": "pod"}}},
            "name": {"matches": f"^{DCGM.base_series}$", "as": name},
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
    query = queries.Queries(source)
    full = f"{query.pods(MEMORY_UTILIZATION, across_cards='max')} > {_NEARLY_FULL_PERCENT}"
    if source.pods:  # a pod's value is the mean of its cards, which can hide one full card
        full += f" or ({query.all_cards(MEMORY_UTILIZATION)}) > {_NEARLY_FULL_PERCENT}"
    yield alert(
        "GpuMemoryNearlyFull",
        full,
        "5m",
        "{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}"
        "{{ else }}Card {{ $labels.card }} of {{ $labels.node }}{{ end }}"
        ' uses {{ printf "%.0f" $value }}% of its GPU memory, '
        "so its next allocation may fail with CUDA out of memory.",
    )
    # Every instance that recently had GPU series counts, in any scrape job. Most super-node pods have no GPU.
    expected, not_started = f"last_over_time({source.base_series}[6h])", ""
    if source.has_exporter:
        expected += f' or up{{job="{source.job}"}}'
        # A pod that never starts is not scraped, so it has no `up` series.
        names = queries.matches("daemonset", ".*dcgm-exporter.*" if source is DCGM else ".*gpu-exporter.*")
        not_started = f" or kube_daemonset_status_number_unavailable{{{names}}} > 0"
    yield alert(
        "GpuExporterDown",
        f"up == 0 and on (job, instance) ({expected}){not_started}",
        "5m",
        "GPU metrics are missing from {{ or $labels.daemonset $labels.instance }}. Check the exporter's pods.",
    )


def _autoscaler_alerts(autoscalers: Sequence[Autoscaler]) -> Iterator[Manifest]:
    names = defaultdict(list)
    for autoscaler in autoscalers:
        names[autoscaler.namespace].append(autoscaler.hpa_name)
    replicas = " or ".join(
        f"{HPA_SERIES}_status_current_replicas{{{queries.matches('namespace', queries.one_of([namespace]))},"
        f"{queries.matches('horizontalpodautoscaler', queries.one_of(names[namespace]))}}}"
        for namespace in sorted(names)
    )
    subject = "The HPA {{ $labels.namespace }}/{{ $labels.horizontalpodautoscaler }}"
    yield alert(
        "GpuAutoscalerAtMaximum",
        f"({replicas}) >= ({HPA_SERIES}_spec_max_replicas > {HPA_SERIES}_spec_min_replicas)",
        "15m",
        f"{subject} is at its maximum of {{{{ $value }}}} replicas. Raise max_replicas, or raise its target.",
    )
    # An HPA is also inactive when someone has scaled its workload to zero, which is no fault.
    yield alert(
        "GpuAutoscalerWithoutMetric",
        f'{HPA_SERIES}_status_condition{{condition="ScalingActive",status="false"}} == 1 '
        f"and ignoring (condition, status) (({replicas}) > 0)",
        "10m",
        f"{subject} gets no metric and does not scale. Run playbooks/verify.yml to find the cause.",
    )
