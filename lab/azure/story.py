"""The demo's story: the same model and callers, with three ways to set a deployment up."""

from __future__ import annotations

from lab.workspace import LabError, Workspace, say

from .account import Json
from .site import CONCURRENCY_ONLY, AzureSite, endpoint


def compare(site: AzureSite) -> dict[str, Json]:
    """Expects the lab's inventory to have been applied, which makes my-endpoint."""
    site.declare(endpoint("defaults"), endpoint("concurrency-only", request_settings=CONCURRENCY_ONLY))
    return {
        "Azure's defaults": site.load("defaults", callers=50, each=4),
        "concurrency 50 alone": site.load("concurrency-only", callers=50, each=1),
        "sized from the load": site.load("my-endpoint", callers=50, each=4),
    }


def table(reports: dict[str, Json]) -> str:
    lines = [f"{'':22}{'sent':>6}{'served':>8}{'HTTP 429':>10}{'served/s':>10}{'p95':>9}"]
    for name, report in reports.items():
        refused = sum(row["count"] for row in report["statuses"] if row["status"] == 429)
        counts = f"{report['sent']:6}{report['served']:8}{refused:10}"
        lines.append(f"{name:22}{counts}{report['requests_per_second']:10.1f}{report['p95_seconds']:7.1f} s")
    return "\n".join(lines)


def tell(workspace: Workspace) -> None:
    say("\nAzure ML: a model that takes 0.5 s, on one instance, with 50 callers at once. This takes about a minute.")
    reports = compare(AzureSite(workspace))
    say(table(reports))
    if not reports["sized from the load"]["passed"]:
        raise LabError("the sized deployment did not serve its load")
    say("More concurrency alone turns the 429s into a queue. With workers to match, the same instance serves all.")
