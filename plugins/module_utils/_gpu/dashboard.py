"""One dashboard for each source. It holds nothing of any one cluster, so clusters can share it."""

from __future__ import annotations

from typing import Any

from .._grafana import panels as dashboards
from .._grafana.panels import Panel, Selector
from .catalog import MEMORY_USED, MEMORY_UTILIZATION, POWER, READINGS, UTILIZATION, Reading, Source, Unit
from .queries import Queries
from .rules import HPA

_POD_LEGEND = "{{namespace}}/{{pod}}"
_IDLE_PERCENT = 5
_CARD_TITLES = {
    UTILIZATION: "Compute per card",
    MEMORY_USED: "Memory used per card",
    MEMORY_UTILIZATION: "Memory fullness per card",
    POWER: "Power per card",
}


def for_source(source: Source) -> dict[str, Any]:
    fleet, chosen = Queries(source, "$cluster"), Queries(source, "$cluster", "$namespace", "$pod")
    selectors = [
        Selector("cluster", source.heartbeat),
        Selector("namespace", fleet.pods(MEMORY_USED)),
        Selector("pod", Queries(source, "$cluster", "$namespace").pods(MEMORY_USED)),
    ]
    rows = {
        "Fleet": _fleet(fleet),
        "Pods": _pods(chosen),
        "Cards": [_cards(chosen, reading) for reading in READINGS],
        "Autoscalers": _autoscalers(),
    }
    return dashboards.build(
        f"mlfleet-{source.job.replace('-monitoring', '')}", f"GPU / {source.title}", selectors, rows
    )


def _fleet(fleet: Queries) -> list[Panel]:
    return [
        Panel("stat", "Cards", "none", {"": f"count({fleet.whole_cards()})"}, 4),
        Panel("stat", "Pods with a GPU", "none", {"": f"count({fleet.pods(MEMORY_USED)}) or vector(0)"}, 5),
        *(
            Panel("stat", title, reading.unit.value, {"": f"{reading.across_cards}({fleet.all_cards(reading)})"}, 5)
            for title, reading in (("Mean compute", UTILIZATION), ("Memory used", MEMORY_USED), ("Power", POWER))
        ),
    ]


def _pods(chosen: Queries) -> list[Panel]:
    busy, full = chosen.pods(UTILIZATION), chosen.pods(MEMORY_UTILIZATION)
    note = "Of the pod's request." if chosen.source.pods else "The mean over the pod's cards."
    idle = f"max_over_time(({busy})[30m:]) < {_IDLE_PERCENT} and ({busy})"
    idle += f" and last_over_time(({busy})[5m:] offset 30m)"  # not a new pod that still loads its model
    idle_note = f"Pods whose compute has stayed under {_IDLE_PERCENT}% for the last 30 minutes, with their peak."
    return [
        Panel("gauge", "Compute", "percent", {_POD_LEGEND: busy}, 8, note, maximum=100),
        Panel("gauge", "Memory fullness", "percent", {_POD_LEGEND: full}, 8, note, maximum=100, red_from=95),
        Panel("bargauge", "Held but idle", "percent", {_POD_LEGEND: idle}, 8, idle_note, maximum=_IDLE_PERCENT),
    ]


def _cards(chosen: Queries, reading: Reading) -> Panel:
    return Panel(
        "timeseries",
        _CARD_TITLES[reading],
        reading.unit.value,
        {chosen.source.card_legend: chosen.held_cards(reading)},
        description="All cards on the chosen pods' nodes." if chosen.source.pods else "The chosen pods' cards.",
        maximum=100 if reading.unit is Unit.PERCENT else None,
    )


def _autoscalers() -> list[Panel]:
    def series(name: str, *labels: str) -> str:
        by = ", ".join(("cluster", "namespace", "horizontalpodautoscaler", *labels))
        return f'max by ({by}) ({HPA}_{name}{{cluster=~"$cluster",namespace=~"$namespace"}})'

    name, note = "{{horizontalpodautoscaler}}", "From kube-state-metrics."
    replicas = {
        f"{name} running": series("status_current_replicas"),
        f"{name} wanted": series("status_desired_replicas"),
        f"{name} maximum": series("spec_max_replicas"),
    }
    live, target = (series(f"{part}_target_metric", "metric_name", "metric_target_type") for part in ("status", "spec"))
    return [
        Panel("timeseries", "Replicas", "none", replicas, description=note),
        Panel(
            "timeseries",
            "Metric against target",
            "percent",
            {name + " {{metric_name}}": f"100 * {live} / {target}"},
            description=f"Above 100% the HPA adds replicas. {note}",
        ),
    ]
