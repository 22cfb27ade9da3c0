"""Real jobs on real Slurm, from an empty group and back."""

from lab.slurm import accounting
from lab.workspace import wait_for


def test_a_three_node_job_runs_on_an_empty_partition_and_a_reserved_and_a_drained_node_stay(site):
    assert site.elastic_nodes() == {}
    job = site.submit_long("--nodes=3", first='[ "$(srun hostname | sort -u | wc -l)" = 3 ]')
    site.wait_until_started(job)
    wait_for("protection", lambda: all(instance["protected"] for instance in site.cloud()["instances"]))
    wait_for("a report of the workload", lambda: 3 in site.cloud()["workloads"])
    cloud = site.cloud()
    assert len(cloud["servers"]) == max(cloud["workloads"]) == 3

    drained, reserved, _ordinary = site.elastic_nodes()
    site.shell(
        f"scontrol update nodename={drained} state=drain reason='disk=bad';"
        f"scontrol create reservation reservationname=r starttime=now+1day duration=5 nodes={reserved} users=root "
        "flags=ignore_jobs"
    )
    try:
        site.finish(job)
        site.wait_for_only([drained, reserved])
        assert "disk=bad" in site.shell("sinfo --list-reasons")
    finally:
        site.shell(f"scontrol delete reservationname=r; scontrol update nodename={drained} state=resume")


def test_a_long_job_and_a_suspended_one_outlive_a_restart_of_slurmctld_and_a_scale_in(site):
    site.cloud(limits=[1, 4])
    long, suspended, short = (site.submit_long() for _job in range(3))
    busy = [site.wait_until_started(job) for job in (long, suspended, short)]
    site.shell("systemctl restart slurmctld")
    site.wait_for_slurmctld()
    wait_for(
        "the nodes to answer",
        lambda: set(site.elastic_nodes().values()) <= {"ALLOCATED+DYNAMIC_NORM", "MIXED+DYNAMIC_NORM"},
    )

    site.shell(f"scontrol suspend {suspended}; scancel {short}")
    site.wait_for_only(busy[:2])
    assert [site.jobs()[job][0] for job in (long, suspended)] == ["RUNNING", "SUSPENDED"]
    assert not any("DRAIN" in state for state in site.nodes().values())

    site.shell(f"scontrol resume {suspended}")
    site.finish(suspended)
    site.finish(long)
    wait_for("the minimum", lambda: len(site.elastic_nodes()) == 1 and len(site.cloud()["servers"]) == 1)
    wait_for("that node to be in service", lambda: list(site.elastic_nodes().values()) == ["IDLE+DYNAMIC_NORM"])


def test_jobs_that_cannot_start_buy_nothing(site):
    site.wait_until_started(site.submit_long("--partition=stable --exclusive"))
    held = site.submit("--hold")
    site.submit(f"--dependency=afterok:{held}")
    site.submit("--begin=now+1hour")
    site.submit("--partition=stable")
    site.wait_for_rounds(1)
    demand = site.scaler("demand")
    assert (demand["nodes_needed"], [job["counts"] for job in demand["jobs"]]) == (0, [False] * 4)
    assert site.cloud()["group"]["desired"] == 0


def test_a_node_that_is_down_and_one_whose_server_is_lost_are_removed(site):
    jobs = [site.submit_long() for _job in range(2)]
    down, lost = map(site.wait_until_started, jobs)
    site.wait_for_label(lost)
    site.shell(f"scontrol update nodename={down} state=down reason=crashed")
    site.cloud(delete_server=site.cloud()["servers"][lost])
    site.wait_for_state(jobs[1], "NODE_FAIL")
    site.wait_for_only([])


def test_limits_of_a_real_slurmdbd_a_spent_quota_and_licences_bound_what_is_bought(site):
    def limit(user, setting, shown):
        site.shell(f"sacctmgr -i modify user {user} set {setting}")
        wait_for(setting, lambda: shown in site.shell(f"scontrol show assoc_mgr flags=assoc users={user}"))

    def replayed():
        answer = accounting.replay(site, "--max-nodes 4 --boot-seconds 10")
        return isinstance(answer, list) and answer[0]["jobs"] >= 2 and answer[0]["node_hours"] > 0

    with accounting.running(site):
        limit("u2", "grptresmins=cpu=0", "GrpTRESMins=cpu=0(")
        writes, spent = site.cloud()["writes"], site.submit("--time=10", user="u2")
        site.wait_for_rounds(2)
        assert (site.cloud()["writes"], site.scaler(f"demand {spent}")["jobs"][0]["counts"]) == (writes, False)
        site.cancel_jobs()
        limit("u2", "grptresmins=cpu=-1", "GrpTRESMins=cpu=N(")

        limit("u1", "grptres=node=1", "node=1(")
        limited = site.submit_long("--array=1-3", user="u1")
        site.submit_long("--array=1-3 --licenses=solver:2", user="u2")
        wait_for("one task of each", lambda: [state for state, _nodes in site.jobs().values()].count("RUNNING") == 2)
        assert (len(site.cloud()["servers"]), site.cloud()["group"]["desired"]) == (2, 2)
        assert site.scaler(f"demand {limited}")["nodes_needed"] == 0
        wait_for("a replay of the two tasks, once sacct has them", replayed, interval=2)
