"""Three pools that site.yml has made from an empty account. Idle nodes stay from one test to the next."""

import yaml

from lab.huawei import account
from lab.workspace import wait_for
from tests.playbooks import play

INVENTORY = "molecule/scaler_pools/inventory"


def node_of(site, job, state="RUNNING"):
    wait_for(f"job {job} to be {state}", lambda: site.jobs()[job][0] == state)
    return site.jobs()[job][1]


def servers(site, pool):
    return site.cloud(group=f"node-{pool}")["servers"]


def wait_until_gone(site, node):
    wait_for(f"{node} to go", lambda: node not in {*site.nodes(), *site.cloud()["servers"]})


def test_the_groups_were_made_and_resumed_once(site):
    cloud = site.cloud()
    assert {name: (group["status"], group["desired"], group["maximum"]) for name, group in cloud["groups"].items()} == {
        "node-spot": ("INSERVICE", 0, 2),
        "node-cpu": ("INSERVICE", 0, 2),
        "node-gpu": ("INSERVICE", 0, 1),
    }
    assert len(cloud["writes"]) == 3 * 4  # and none by the second run


def test_the_same_inventory_changes_nothing_from_another_cluster(site):
    file = site.shell("scontrol show config | awk '/^StateSaveLocation/ {print $3}'").strip() + "/mlfleet-cluster-id"
    token, writes = site.shell(f"cat {file}").strip(), site.cloud()["writes"]
    site.shell(f"echo 0000beef > {file}")
    try:
        run = play("site.yml", "--limit=master", inventory=INVENTORY, succeeds=False, left_out="spot")
    finally:
        site.shell(f"echo {token} > {file}")
    assert run.says(f"belongs to the cluster lab-{token}, and this is lab-0000beef")
    assert site.cloud()["writes"] == writes


def test_a_copy_of_the_daemons_config_is_refused_on_another_cluster(site):
    config = yaml.safe_load(site.shell("cat /data/scalerConfig.yaml"))
    config["daemon"]["state-dir"] = "/var/lib/another-scaler"
    file = site.shell("scontrol show config | awk '/^StateSaveLocation/ {print $3}'").strip() + "/mlfleet-cluster-id"
    token = site.shell(f"cat {file}; echo 0000beef > {file}").strip()
    try:
        run = play(
            "site.yml", "--limit=master", inventory=INVENTORY, succeeds=False, scaler_cloud={}, scaler_config=config
        )
    finally:
        site.shell(f"echo {token} > {file}")
    assert run.says(f"was made for cluster lab-{token}, and this is lab-0000beef")


def test_a_cpu_job_and_a_gpu_job_each_get_a_node_of_the_right_pool(site):
    on_cpus = site.submit("--exclusive", "sleep 600")
    assert [node_of(site, on_cpus)] == list(servers(site, "spot"))
    on_a_gpu = site.submit("--gres=gpu:1", '[ "$SLURM_JOB_GPUS" = 0 ]')
    assert [node_of(site, on_a_gpu, "COMPLETED")] == list(servers(site, "gpu"))
    assert servers(site, "cpu") == {}


def test_a_reclaimed_spot_node_is_cleaned_up_and_its_job_requeued(site):
    site.submit("--gres=gpu:1 --exclusive", "sleep 600")  # or the idle GPU node would take the other job
    job = site.submit("--requeue --exclusive", "sleep 600")
    lost = node_of(site, job)
    wait_for("the label", lambda: "scaler-instance" in site.shell(f"scontrol show node {lost}"))
    site.cloud(reclaim=servers(site, "spot")[lost])
    node_of(site, job, "PENDING")
    wait_until_gone(site, lost)
    site.shell(f"scontrol update jobid={job} starttime=now")  # Slurm would hold it for two minutes
    assert [node_of(site, job)] == list(servers(site, "spot"))
    assert "Restarts=1" in site.shell(f"scontrol show job {job}")


def test_a_changed_image_retires_a_node_as_it_falls_idle(site):
    [old], [gpu_node] = servers(site, "spot"), servers(site, "gpu")
    job = site.submit(f"--no-requeue --nodelist={old}", "sleep 600")
    node_of(site, job)
    run = play("site.yml", inventory=INVENTORY, cpu_image=account.NEWER_NODE_IMAGE)
    assert run.changed
    assert not old.startswith(site.cloud()["groups"]["node-spot"]["configuration_name"])
    seen = site.scaler("status")["picture"]["at"]
    wait_for("some rounds", lambda: site.scaler("status")["picture"]["at"] > seen + 3)
    assert site.jobs()[job] == ("RUNNING", old)
    site.shell(f"scancel {job}")
    wait_until_gone(site, old)
    assert list(site.cloud()["servers"]) == [gpu_node]


def test_a_sold_out_pool_falls_over_to_the_next(site):
    site.cloud(group="node-spot", stock=0)
    site.submit("--gres=gpu:1 --exclusive", "sleep 600")
    assert [node_of(site, site.submit("--exclusive"), "COMPLETED")] == list(servers(site, "cpu"))
    assert "AS.2038" in site.shell("cat /data/scaler.log")


def test_a_pool_that_is_taken_out_leaves_nothing_behind(site):
    wait_for("the cancelling", lambda: site.cloud()["groups"]["node-spot"]["desired"] == 0)
    play("site.yml", inventory=INVENTORY, cpu_image=account.NEWER_NODE_IMAGE, left_out="spot")
    cloud = site.cloud()
    assert sorted(cloud["configurations"]) == sorted(group["configuration_name"] for group in cloud["groups"].values())
    assert cloud["groups"].keys() == {"node-cpu", "node-gpu"}
    wait_for("its placeholders to go", lambda: sum("FUTURE" in state for state in site.nodes().values()) == 3)


def test_removing_the_scaler_spares_jobs_and_names_what_is_still_billed(site):
    job = site.submit("--no-requeue --gres=gpu:1", "sleep 600")
    node = node_of(site, job)
    [idle] = servers(site, "cpu").values()
    site.cloud(delete_server=idle, group="node-cpu")
    wait_for("the CPU pool to empty", lambda: not site.cloud(group="node-cpu")["instances"])
    run = play("site.yml", inventory=INVENTORY, scaler_state="absent")
    assert run.says("is kept, since it has 1 server, still billed")
    assert (site.jobs()[job], list(site.cloud()["groups"])) == (("RUNNING", node), ["node-gpu"])
