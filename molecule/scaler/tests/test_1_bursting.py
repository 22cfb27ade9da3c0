"""Real jobs on real Slurm. Each test starts and ends with an empty group."""

import pytest

from lab.workspace import wait_for

MAXIMUM = 4
pytestmark = pytest.mark.usefixtures("ends_clean")


def wait_until(site, job, state):
    wait_for(f"job {job} to be {state}", lambda: site.jobs()[job][0] == state)
    return site.jobs()[job][1]


def test_a_three_node_job_runs_on_an_empty_partition(site):
    assert site.elastic_nodes() == {}
    job = site.submit("--nodes=3", '[ "$(srun hostname | sort -u | wc -l)" = 3 ]')
    wait_until(site, job, "COMPLETED")
    cloud = site.cloud()
    assert len(cloud["servers"]) == max(cloud["workloads"]) == 3
    wait_for("protection", lambda: all(instance["protected"] for instance in site.cloud()["instances"]))


def test_a_long_job_and_a_suspended_one_outlive_a_scale_in(site):
    site.cloud(limits=[1, MAXIMUM])
    long, suspended, short = (site.submit("--no-requeue", "sleep 600") for _job in range(3))
    busy = [wait_until(site, job, "RUNNING") for job in (long, suspended, short)]
    site.shell(f"scontrol suspend {suspended}; scancel {short}")
    site.wait_for_only(busy[:2])
    assert [site.jobs()[job][0] for job in (long, suspended)] == ["RUNNING", "SUSPENDED"]
    assert not any("DRAIN" in state for state in site.nodes().values())

    site.shell(f"scontrol resume {suspended}")
    wait_until(site, suspended, "RUNNING")
    site.shell(f"scancel {long} {suspended}")
    wait_for("the minimum", lambda: len(site.elastic_nodes()) == len(site.cloud()["servers"]) == 1)
    wait_for("it to be in service", lambda: list(site.elastic_nodes().values()) == ["IDLE+DYNAMIC_NORM"])
    site.cloud(limits=[0, MAXIMUM])


def test_a_reserved_node_and_an_operators_drain_are_left_alone(site):
    job = site.submit("--nodes=3", "sleep 600")
    wait_until(site, job, "RUNNING")
    drained, reserved, _ordinary = site.elastic_nodes()
    site.shell(
        f"scontrol update nodename={drained} state=drain reason='disk=bad';"
        f"scontrol create reservation reservationname=r starttime=now+1day duration=5 nodes={reserved} users=root "
        f"flags=ignore_jobs; scancel {job}"
    )
    site.wait_for_only([drained, reserved])
    assert "disk=bad" in site.shell("sinfo --list-reasons")
    site.shell(f"scontrol update nodename={drained} state=resume; scontrol delete reservationname=r")


def test_jobs_that_cannot_start_buy_nothing(site):
    held = site.submit("--hold")
    site.submit(f"--dependency=afterok:{held}")
    site.submit("--begin=now+1hour")
    site.submit("--partition=stable --exclusive", "sleep 600")
    site.submit("--partition=stable")
    seen = site.scaler("status")["picture"]["at"]
    wait_for("some rounds", lambda: site.scaler("status")["picture"]["at"] > seen + 3)
    demand = site.scaler("demand")
    assert (demand["nodes_needed"], [job["counts"] for job in demand["jobs"]]) == (0, [False] * 4)
    assert site.cloud()["group"]["desired"] == 0


def test_nodes_that_are_down_or_lost_are_cleared_away(site):
    jobs = [site.submit("--no-requeue", "sleep 600") for _job in range(2)]
    down, lost = (wait_until(site, job, "RUNNING") for job in jobs)
    wait_for("the label", lambda: "scaler-instance" in site.shell(f"scontrol show node {lost}"))
    site.shell(f"scontrol update nodename={down} state=down reason=crashed")
    site.cloud(delete_server=site.cloud()["servers"][lost])
    wait_until(site, jobs[1], "NODE_FAIL")
    site.wait_for_only([])


def test_an_instance_that_never_registers_is_replaced(site):
    site.cloud(nodes_join=False)
    job = site.submit("")
    [broken] = wait_for("a server", lambda: site.cloud()["servers"])
    site.cloud(nodes_join=True)
    assert wait_until(site, job, "COMPLETED") != broken
    wait_for("its removal", lambda: "did not register" in site.shell("cat /data/scaler.log"))


def test_a_stranger_gets_the_manuals_warning_in_both_logs(site):
    site.shell("scontrol create nodename=stranger cpus=1 feature=burst state=future")
    warning = "node:[stranger] status isn't DOWN"
    wait_for("the warning", lambda: warning in site.shell("cat /data/scaler.log"))
    assert warning in site.shell("journalctl --unit=slurm-scaler --priority=warning")
    site.shell("scontrol delete nodename=stranger")
