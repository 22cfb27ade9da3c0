"""Builds a dashboard with Grafana's foundation SDK."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

_DATASOURCE = "${datasource}"


@dataclass(frozen=True)
class Panel:
    kind: Literal["stat", "gauge", "bargauge", "timeseries"]
    title: str
    unit: str
    queries: Mapping[str, str]  # by legend
    width: int = 12  # of 24
    description: str = ""
    maximum: int | None = None
    red_from: int | None = None


@dataclass(frozen=True)
class Selector:
    """A drop-down list of one label's values. "All" also matches series that lack the label."""

    label: str
    series: str


def build(uid: str, title: str, selectors: Sequence[Selector], rows: Mapping[str, Sequence[Panel]]) -> dict[str, Any]:
    from grafana_foundation_sdk.builders import dashboard as builders
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.models import dashboard as models
    from grafana_foundation_sdk.models.common import DataSourceRef

    datasource = DataSourceRef(type_val="prometheus", uid=_DATASOURCE)
    dashboard = builders.Dashboard(title).uid(uid).tags(["mlfleet.ops"]).refresh("1m").time("now-3h", "now")
    dashboard.description("Managed by Ansible (mlfleet.ops). To change it, save a copy.")
    dashboard.tooltip(models.DashboardCursorSync.CROSSHAIR)
    dashboard.with_variable(builders.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for selector in selectors:
        # label_values() takes only a bare selector, not an expression.
        query = f"query_result(count by ({selector.label}) ({selector.series}))"
        variable = builders.QueryVariable(selector.label).label(selector.label.capitalize()).datasource(datasource)
        variable.query(query).regex(f'/{selector.label}="([^"]+)"/').sort(models.VariableSort.ALPHABETICAL_ASC)
        variable.multi(True).include_all(True).all_value(".*").refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        dashboard.with_variable(variable.current(models.VariableOption(selected=True, text="All", value="$__all")))
    panel_id = 0
    for row_title, panels in rows.items():
        panel_id += 1
        dashboard.with_row(builders.Row(row_title).id(panel_id))
        for panel in panels:
            panel_id += 1
            dashboard.with_panel(_builder(panel).id(panel_id).datasource(datasource))
    document: dict[str, Any] = json.loads(JSONEncoder().encode(dashboard.build()))
    return document


def _builder(panel: Panel) -> Any:
    from grafana_foundation_sdk.builders import bargauge, common, dashboard, gauge, prometheus, stat, timeseries
    from grafana_foundation_sdk.models.common import VizOrientation
    from grafana_foundation_sdk.models.dashboard import Threshold, ThresholdsMode

    builder: Any = {"stat": stat, "gauge": gauge, "bargauge": bargauge, "timeseries": timeseries}[panel.kind].Panel()
    builder.title(panel.title).description(panel.description).unit(panel.unit).min(0)
    builder.span(panel.width).height(4 if panel.kind == "stat" else 8)
    if panel.maximum:
        builder.max(panel.maximum)
    steps = [Threshold(color="green"), *([Threshold(value=panel.red_from, color="red")] if panel.red_from else [])]
    builder.thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    if panel.kind == "timeseries":
        builder.legend(common.VizLegendOptions().show_legend(True))
    else:
        builder.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        builder.orientation(VizOrientation.HORIZONTAL if panel.kind == "bargauge" else VizOrientation.AUTO)
    for position, (legend, expression) in enumerate(panel.queries.items()):
        query = prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(chr(ord("A") + position))
        builder.with_target(query.range() if panel.kind == "timeseries" else query.instant())
    return builder


def for_grafana_8_2(dashboard: dict[str, Any]) -> dict[str, Any]:
    """Before 8.3, a data source is given by its name and not as an object."""

    def with_name(node: dict[str, Any]) -> dict[str, Any]:
        return {**node, "datasource": _DATASOURCE} if "datasource" in node else node

    return {**json.loads(json.dumps(dashboard), object_hook=with_name), "schemaVersion": 32}
