"""The scaler's dashboard and alert rules."""

from __future__ import annotations

from typing import Any

from .._grafana import panels as dashboards
from .._grafana.alerts import alert
from .._grafana.panels import Panel, Selector

_ROUND = "scaler_last_round_timestamp_seconds"


def dashboard() -> dict[str, Any]:
    def of(metric: str) -> str:
        return f'{metric}{{instance=~"$instance"}}'

    now = [
        Panel("stat", "Instances", "none", {"": f"sum({of('scaler_instances')})"}, 6),
        Panel("stat", "More nodes needed", "none", {"": f"sum({of('scaler_nodes_needed')})"}, 6),
        Panel("stat", "Brakes on", "none", {"": f"sum({of('scaler_brake')})"}, 6, red_from=1),
        Panel("stat", "Since the last round", "s", {"": f"max(time() - {of(_ROUND)})"}, 6, red_from=120),
    ]
    wanted = {"wanted": f"sum({of('scaler_workload')})", "{{bound}}": f"sum by (bound) ({of('scaler_group_size')})"}
    trouble = {
        "{{brake}}": f"sum by (brake) ({of('scaler_brake')})",
        "pools that cannot grow": f"sum({of('scaler_growth_stopped')})",
        "billed without a job": f"sum({of('scaler_unused_servers')})",
        "jobs shelved": f"sum({of('scaler_jobs_shelved')})",
        "failed rounds in 5 minutes": f"sum(increase({of('scaler_failed_rounds_total')}[5m]))",
    }
    actions = {"{{action}}": f"sum by (action) (increase({of('scaler_actions_total')}[5m]))"}
    over_time = [
        Panel("timeseries", "Nodes wanted against the group", "none", wanted),
        Panel(
            "timeseries",
            "Instances by standing",
            "none",
            {"{{standing}}": f"sum by (standing) ({of('scaler_instances')})"},
        ),
        Panel("timeseries", "Actions in 5 minutes", "none", actions),
        Panel("timeseries", "Brakes and trouble", "none", trouble),
    ]
    rows = {"Now": now, "Over time": over_time}
    return dashboards.build("mlfleet-slurm-scaler", "Slurm scaler", [Selector("instance", _ROUND)], rows)


def alert_group() -> dict[str, Any]:
    on = "The scaler on {{ $labels.instance }}"
    cause = "{{ $labels.cause }}"
    rules = [
        alert(
            "SlurmScalerDown",
            f"up == 0 and on (job, instance) last_over_time({_ROUND}[1d])",
            "5m",
            f"{on} does not answer, so no node comes or goes.",
        ),
        alert("SlurmScalerBlind", f"time() - {_ROUND} > 120", "5m", f"{on} cannot read Slurm or the cloud."),
        alert("SlurmScalerFailing", "scaler_errors > 0", "15m", f"{on} keeps failing; see `scaler status`."),
        alert(
            "SlurmScalerProtected",
            'scaler_brake{brake="protected"} == 1',
            "1m",
            f"{on} buys nothing, because new nodes fail. Fix that, then run `scaler resume`.",
        ),
        alert(
            "SlurmScalerShortage", 'scaler_brake{brake="shortage"} == 1', "15m", f"{on} gets no servers from the cloud."
        ),
        alert(
            "SlurmScalerBilledWithoutJob",
            "scaler_unused_servers > 0",
            "5m",
            f"{on} has {{{{ $value }}}} servers that are billed without a job ({cause}); see `scaler status`.",
        ),
        alert(
            "SlurmScalerGrowthStopped",
            "scaler_growth_stopped == 1",
            "15m",
            f"{on} buys no node though jobs wait ({cause}); see `scaler status`.",
        ),
        alert(
            "SlurmScalerJobsDoNotStart",
            "max_over_time(scaler_jobs_shelved[30m]) > 0",
            "1h",
            f"{on} keeps buying nodes for jobs that do not start on them; see `scaler demand`.",
        ),
        alert(
            "SlurmScalerServersKeepFailing",
            "increase(scaler_failed_servers_total[1h]) >= 10",
            "5m",
            f"{on} replaces one failed server after another; scaler.log says why.",
        ),
        alert(
            "SlurmScalerPaused",
            'scaler_brake{brake="paused"} == 1',
            "4h",
            f"{on} is still paused, and idle nodes stay.",
        ),
    ]
    return {"name": "slurm-scaler", "rules": rules}
