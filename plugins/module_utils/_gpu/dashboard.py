"""One dashboard for each source. It contains nothing specific to a cluster, so clusters can share it."""

from __future__ import annotations

from typing import Any

from .._grafana.panels import Panel, Selector, build
from .catalog import MEMORY_USED, MEMORY_UTILIZATION, POWER, READINGS, UTILIZATION, Reading, Source, Unit
from .queries import Queries
from .rules import HPA_SERIES

_POD_LEGEND = "{{namespace}}/{{pod}}"
_IDLE_PERCENT = 5


def for_source(source: Source) -> dict[str, Any]:
    fleet, selected = Queries(source, "$cluster"), Queries(source, "$cluster", "$namespace", "$pod")
    selectors = [
        Selector("cluster", source.base_series),
        Selector("namespace", fleet.pods(MEMORY_USED)),
        Selector("pod", Queries(source, "$cluster", "$namespace").pods(MEMORY_USED)),
    ]
    rows = {
        "Fleet": _fleet(fleet),
        "Pods": _pods(selected),
        "Cards": [_cards(selected, reading) for reading in READINGS],
        "Autoscalers": _autoscalers(),
    }
    return build(f"mlfleet-gpu-{source.name.replace('_', '-')}", f"GPU / {source.title}", selectors, rows)


def _fleet(fleet: Queries) -> list[Panel]:
    return [
        Panel("stat", "Cards", "none", {"": f"count({fleet.whole_cards()})"}, 4),
        Panel("stat", "Pods with a GPU", "none", {"": f"count({fleet.pods(MEMORY_USED)}) or vector(0)"}, 5),
        *(
            Panel("stat", title, reading.unit.value, {"": f"{reading.across_cards}({fleet.all_cards(reading)})"}, 5)
            for title, reading in (
                ("Mean compute utilization", UTILIZATION),
                ("Memory used", MEMORY_USED),
                ("Power", POWER),
            )
        ),
    ]


def _pods(selected: Queries) -> list[Panel]:
    compute, memory = selected.pods(UTILIZATION), selected.pods(MEMORY_UTILIZATION)
    note = "As a percentage of the pod's request." if selected.source.pods else "The mean over the pod's cards."
    idle = f"max_over_time(({compute})[30m:]) < {_IDLE_PERCENT} and ({compute})"
    idle += f" and last_over_time(({compute})[5m:] offset 30m)"  # leaves out new pods, which load their model
    idle_note = f"Pods whose compute utilization was under {_IDLE_PERCENT}% for 30 minutes, with its highest value."
    return [
        Panel("gauge", "Compute utilization", "percent", {_POD_LEGEND: compute}, 8, note, maximum=100),
        Panel("gauge", "Memory utilization", "percent", {_POD_LEGEND: memory}, 8, note, maximum=100, red_from=95),
        Panel("bargauge", "Idle GPU pods", "percent", {_POD_LEGEND: idle}, 8, idle_note, maximum=_IDLE_PERCENT),
    ]


def _cards(selected: Queries, reading: Reading) -> Panel:
    cards = {selected.source.card_legend: selected.allocated_cards(reading)}
    note = "All cards on the selected pods' nodes." if selected.source.pods else "The selected pods' cards."
    top = 100 if reading.unit is Unit.PERCENT else None
    return Panel("timeseries", f"{reading.title} per card", reading.unit.value, cards, description=note, maximum=top)


def _autoscalers() -> list[Panel]:
    def series(name: str, *labels: str) -> str:
        by = ", ".join(("cluster", "namespace", "horizontalpodautoscaler", *labels))
        return f'max by ({by}) ({HPA_SERIES}_{name}{{cluster=~"$cluster",namespace=~"$namespace"}})'

    name, note = "{{horizontalpodautoscaler}}", "From kube-state-metrics."
    replicas = {
        f"{name} current": series("status_current_replicas"),
        f"{name} desired": series("status_desired_replicas"),
        f"{name} maximum": series("spec_max_replicas"),
    }
    live, target = (series(f"{part}_target_metric", "metric_name", "metric_target_type") for part in ("status", "spec"))
    ratio = {name + " {{metric_name}}": f"100 * {live} / {target}"}
    return [
        Panel("timeseries", "Replicas", "none", replicas, description=note),
        Panel("timeseries", "Metric / target", "percent", ratio, description=f"Above 100% the HPA adds pods. {note}"),
    ]
