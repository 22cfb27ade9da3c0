"""Faults, limits and pauses on real Slurm."""

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler import monitoring

from lab import prometheus
from lab.slurm import accounting
from lab.workspace import Workspace, wait_for

pytestmark = pytest.mark.usefixtures("ends_clean")


def states(site, jobs):
    seen = site.jobs()
    return [seen[job][0] for job in jobs]


def test_a_kill_a_restart_of_slurmctld_and_a_cloud_outage_lose_no_job_and_leak_no_server(site):
    jobs = [site.submit("--no-requeue", "sleep 12") for _job in range(5)]
    wait_for("the first servers", lambda: site.cloud()["servers"])
    site.shell("systemctl kill --signal=KILL slurm-scaler")
    wait_for("a running job", lambda: "RUNNING" in states(site, jobs))
    site.cloud(outage=True)
    site.shell("systemctl restart slurmctld")
    wait_for("the outage to be seen", lambda: "502" in str(site.scaler("status")["errors"]))
    site.cloud(outage=False)
    wait_for("every job", lambda: set(states(site, jobs)) <= {"COMPLETED", "FAILED", "NODE_FAIL", "CANCELLED"})
    assert states(site, jobs) == ["COMPLETED"] * 5
    wait_for("a drain", lambda: any("DRAIN" in state for state in site.nodes().values()) or not site.elastic_nodes())
    site.shell("systemctl kill --signal=KILL slurm-scaler")


def test_a_pause_outlasts_a_restart_and_a_shortage_is_cancelled(site):
    site.shell("scaler pause --reason drill; systemctl restart slurm-scaler")
    site.cloud(stock=0)
    job = site.submit("")
    wait_for("the pause", lambda: (site.scaler("status")["picture"] or {}).get("nodes_needed") == 1)
    assert (site.scaler(f"demand {job}")["growth_limit"], site.cloud()["group"]["desired"]) == (
        "the scaler is paused",
        0,
    )

    site.shell("scaler resume")
    wait_for("the back-off", lambda: "sold out" in str(site.scaler("status")["picture"]["growth_limit"]))
    wait_for(
        "the cancelling", lambda: [site.cloud()["group"][key] for key in ("desired", "status")] == [0, "INSERVICE"]
    )
    site.cloud(stock=None)
    site.shell("scaler resume")
    wait_for("the job", lambda: states(site, [job]) == ["COMPLETED"])


def test_limits_of_a_real_slurmdbd_a_spent_quota_and_licences_bound_what_is_bought(site):
    accounting.start(site)
    site.shell("sacctmgr -i modify user u2 set grptresmins=cpu=0")
    wait_for("the quota", lambda: "GrpTRESMins=cpu=0(" in site.shell("scontrol show assoc_mgr flags=assoc users=u2"))
    writes, spent = site.cloud()["writes"], site.submit("--time=10", user="u2")
    seen = site.scaler("status")["picture"]["at"]
    wait_for("some rounds", lambda: site.scaler("status")["picture"]["at"] > seen + 5)
    assert (site.cloud()["writes"], site.scaler(f"demand {spent}")["jobs"][0]["counts"]) == (writes, False)
    site.shell(f"scancel {spent}; sacctmgr -i modify user u2 set grptresmins=cpu=-1")

    site.shell("sacctmgr -i modify user u1 set grptres=node=1")
    wait_for("the limit", lambda: "node=1(" in site.shell("scontrol show assoc_mgr flags=assoc users=u1"))
    limited = site.submit("--array=1-3", "sleep 600", user="u1")
    site.submit("--array=1-3 --licenses=solver:2", "sleep 600", user="u2")
    wait_for("one task of each", lambda: [state for state, _nodes in site.jobs().values()].count("RUNNING") == 2)
    assert (len(site.cloud()["servers"]), site.cloud()["group"]["desired"]) == (2, 2)
    assert site.scaler(f"demand {limited}")["nodes_needed"] == 0

    def replayed():
        answer = accounting.replay(site, "--max-nodes 4 --boot-seconds 10")
        return isinstance(answer, list) and answer[0]["jobs"] >= 2 and answer[0]["node_hours"] > 0

    wait_for("a replay of the two tasks, once sacct has them", replayed)


def test_the_watchdog_is_fed_and_every_panel_and_alert_runs_on_prometheus(site):
    def fed():
        return site.shell("systemctl show --value --property=WatchdogTimestampMonotonic slurm-scaler")

    first = fed()
    wait_for("the watchdog", lambda: fed() != first)
    workspace = Workspace.current()
    config = {"static_configs": [{"targets": [workspace.facts["addresses"]["master"] + ":9817"]}], "job_name": "scaler"}
    group = monitoring.alert_group()
    (workspace.path / "scaler-rules.yml").write_text(yaml.safe_dump({"groups": [group]}))
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [config], "rule_files": ["scaler-rules.yml"]}
    prometheus.start(workspace, settings)
    site.shell(
        "scontrol update nodename=$(scontrol -F -o show nodes | grep -om1 'scaler-slot[^ ]*' | head -1) state=resume"
    )

    def values(expression):
        return [value for _labels, value in prometheus.query(workspace, expression.replace("$instance", ".*"))]

    queries = {
        t["expr"]: panel["title"] for panel in monitoring.dashboard()["panels"] for t in panel.get("targets", ())
    }
    wait_for("data in every panel", lambda: all(map(values, queries)))
    assert sorted(values('scaler_group_size{bound=~"m.*"}')) == [0, 4]

    def firing():
        return [rule["alert"] for rule in group["rules"] if values(rule["expr"])]

    assert firing() == []
    site.shell("scaler pause --scale-in")
    wait_for("the alert for a pause", lambda: firing() == ["SlurmScalerPaused"])
    site.shell("scaler pause")
    site.submit("")
    wait_for("the alert for a job that waits", lambda: firing() == ["SlurmScalerGrowthStopped", "SlurmScalerPaused"])
    site.shell("scancel --partition=burst; scaler resume; systemctl stop slurm-scaler")
    wait_for("the alert for a dead scaler", lambda: firing() == ["SlurmScalerDown"])
    site.shell("systemctl start slurm-scaler")
