"""Several groups in one daemon, spare and outdated nodes, and growth by the site's own policy."""

from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from slurm_scaler import config_file, display, metrics
from slurm_scaler.checks import preflight, verify
from slurm_scaler.demand.estimate import estimate
from slurm_scaler.demand.supply import Supply
from slurm_scaler.errors import ConfigError
from slurm_scaler.planning import placeholders, slurm_only
from slurm_scaler.planning.saved_state import Controls, GroupState
from slurm_scaler.release import release
from slurm_scaler.sim.clock import SimulatedClock
from slurm_scaler.sim.scheduler import SimulatedSlurm
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import Config, Request, Shape
from tests.simulation.world import World
from tests.unit.daemon.support import ONE_NODE, config_text, elastic, nodes, run_until, settings, spy, with_idle_nodes

POOLS = {
    "gpu": {"group": "g4", "cpu": 8, "gres": "gpu:2", "price": 20},
    "steady": {"group": "g2", "cpu": 4, "price": 3},
    "spot": {"group": "g1", "cpu": 4, "price": 1},
    "big": {"group": "g3", "cpu": 32, "memory": 256000, "features": "avx512", "price": 6},
}
A_GPU = Request(gres_per_node=(Gres("gpu"),), memory_per_node=1000)


def pooled(pools=POOLS, **sections):
    config = yaml.safe_load(config_text(**sections))
    if "group" not in sections.get("scaling", {}):
        del config["as"]["group"]
    if "cpu" not in sections.get("slurm", {}):
        del config["slurm"]["cpu"]
    return config_file.parse(yaml.safe_dump({**config, "pools": pools}, sort_keys=False).encode())


def changed(name, **keys):
    return {**POOLS, name: {**POOLS.get(name, {}), **keys}}


def sizes(world):
    return {name: len(cloud.all_servers) for name, cloud in world.clouds.items() if cloud.all_servers}


@pytest.mark.parametrize(
    ("queue", "bought"),
    [
        ([ONE_NODE], {"spot": 1}),
        ([A_GPU], {"gpu": 1}),
        ([A_GPU] * 3, {"gpu": 2}),
        ([Request(tasks=3, gres_per_task=(Gres("gpu"),))], {"gpu": 2}),
        ([Request(memory_per_node=100_000)], {"big": 1}),
        ([Request(cpus_per_task=6)], {"big": 1}),
        ([Request(constraint="avx512")], {"big": 1}),
        ([Request(tasks=16)], {"spot": 4}),
        ([Request(tasks=28)], {"big": 1}),  # one at 6 costs less than seven at 1
        ([ONE_NODE] * 10, {"spot": 8, "steady": 2}),
        ([nodes(11)], {"spot": 8, "steady": 3}),
        ([Request(gres_per_node=(Gres("gpu", count=3),))], {}),
    ],
)
def test_jobs_go_to_the_cheapest_pool_that_fits_and_has_room(queue, bought):
    world = World(pooled())
    jobs = [world.slurm.submit(request, 1000) for request in queue]
    world.run(300)
    assert sizes(world) == bought
    assert {job.state for job in jobs} == {"RUNNING" if bought else "PENDING"}
    world.run(2000)
    assert (sizes(world), world.slurm.killed) == ({}, [])


def test_without_prices_the_files_order_decides():
    world = World(pooled({"second": {"group": "b", "cpu": 4}, "first": {"group": "a", "cpu": 4}}))
    world.slurm.submit(ONE_NODE, 1000)
    world.run(200)
    assert sizes(world) == {"second": 1}


def test_a_pool_serves_only_its_partition():
    world = World(pooled(changed("gpu", partition="accelerated")))
    world.slurm.submit(ONE_NODE, 1000, "accelerated")
    stuck = world.slurm.submit(A_GPU, 1000, "burst")
    world.run(200)
    assert (sizes(world), stuck.state) == ({"gpu": 1}, "PENDING")


@pytest.mark.parametrize("stock", [0, 2])
def test_a_sold_out_pool_falls_over_and_is_used_again_later(stock):
    world = World(pooled())
    world.clouds["spot"].stock = stock
    job = world.slurm.submit(nodes(3), 200)
    world.run(250)
    assert (job.state, sizes(world)) == ("RUNNING", {**({"spot": stock} if stock else {}), "steady": 3 - stock})
    assert world.daemon.reporter.status.last_round.growth_limit.startswith("pool spot: the cloud could not launch")
    world.clouds["spot"].stock = None
    world.run(1000)
    world.slurm.submit(ONE_NODE, 1000)
    world.run(200)
    assert sizes(world) == {"spot": 1}


def test_a_reclaimed_spot_node_is_cleaned_up_and_its_job_runs_again():
    world = World(pooled())
    job = world.slurm.submit(ONE_NODE, 1000)
    world.run(150)
    [lost] = elastic(world)
    world.cloud.stock = 0
    world.cloud.delete_server(*world.cloud.all_servers)
    world.run(250)
    assert (job.state, job.starts, sizes(world)) == ("RUNNING", 2, {"steady": 1})
    assert (lost in world.slurm.records, world.cloud.instances) == (False, {})


def test_servers_reclaimed_while_they_boot_are_no_boot_failures():
    world = World(pooled(slurm={"boot_failure_limit": 2}))
    job = world.slurm.submit(nodes(3), 5000)
    world.run(50)
    for key in list(world.cloud.all_servers):
        world.cloud.delete_server(key)
    world.run(200)
    assert (job.state, sizes(world)) == ("RUNNING", {"spot": 3})
    assert not world.daemon.reporter.status.last_round.brakes["protected"]


def test_each_pool_has_its_own_idle_time():
    world = World(pooled(changed("gpu", **{"scale-in-time": 30})))
    world.slurm.submit(Request(tasks=4), 10)
    world.slurm.submit(A_GPU, 10)
    world.run(100)
    assert sizes(world) == {"spot": 1, "gpu": 1}
    world.run(150)
    assert sizes(world) == {"spot": 1}


def test_spare_nodes_are_kept_beyond_the_busy_ones():
    world = World(settings(slurm={"spare_nodes": 2}))
    world.run(1000)
    assert len(elastic(world)) == 2
    job = world.slurm.submit(ONE_NODE, 500)
    assert job.state == "RUNNING"
    world.run(200)
    assert (len(elastic(world)), world.cloud.workloads[-1]) == (3, 3)
    world.run(500)
    assert (job.state, len(elastic(world))) == ("COMPLETED", 3)  # the node that it left has its idle time yet
    world.run(300)
    assert len(elastic(world)) == 2


def give_new_image(world):
    world.cloud.state = replace(world.cloud.state, configuration_id="c2")


def test_nodes_of_an_old_image_retire_as_they_fall_idle():
    world = with_idle_nodes(2, slurm={"scale_in_time": 86400})
    job = world.slurm.submit(ONE_NODE, 300)
    give_new_image(world)
    world.run(100)
    assert elastic(world) == list(job.shares)
    world.run(300)
    assert (job.state, elastic(world), world.slurm.killed) == ("COMPLETED", [], [])


@pytest.mark.parametrize("boots", [True, False])
def test_at_the_minimum_an_old_node_goes_only_once_its_successor_works(boots):
    world = World(settings(), minimum=1)
    world.run(200)
    [old] = elastic(world)
    give_new_image(world)
    world.machines.boot_seconds = 60 if boots else None
    world.run(5000)
    [node] = elastic(world)
    assert (node != old, len(world.cloud.all_servers), world.slurm.records[node].drained) == (boots, 1, False)


def test_with_the_metric_only_the_policy_grows_and_the_daemon_shrinks(monkeypatch):
    world = World(settings(scaling={"scale_out": "metric"}))
    world.cloud.policies = {"by-workload": True}
    world.slurm.submit(nodes(3), 10)
    as_the_policy = world.cloud.set_desired
    writes = [spy(monkeypatch, world, world.cloud, method) for method in ("set_desired", "set_enabled")]
    world.run(100)
    assert (world.cloud.workloads[-1], world.cloud.shortfall, sizes(world)) == (3, 3, {})
    as_the_policy(4)
    world.run(150)
    assert (world.slurm.jobs, len(elastic(world)), world.cloud.shortfall) == ({}, 4, 0)
    world.run(500)
    assert (sizes(world), writes) == ({}, [[], []])


def test_stopped_growth_holds_the_policy_back_too():
    world = World(settings(scaling={"scale_out": "metric"}))
    world.cloud.policies = {"by-workload": True}
    world.store.current_controls = Controls(paused="everything")
    world.slurm.submit(nodes(3), 10)
    world.run(100)
    assert (world.cloud.workloads[-1], world.cloud.shortfall) == (0, 0)


def test_a_policy_that_is_enabled_later_takes_growth_from_the_daemon():
    world = World(settings())
    world.run(10)
    world.cloud.policies = {"cpu-alarm": True}
    world.run(100)
    job = world.slurm.submit(ONE_NODE, 5000)
    world.run(300)
    assert (sizes(world), "cpu-alarm" in world.daemon.reporter.status.last_round.growth_limit) == ({}, True)
    world.cloud.policies = {"cpu-alarm": False}
    run_until(world, lambda: job.state == "RUNNING")


def test_the_metric_without_a_policy_is_warned_of():
    world = World(settings(scaling={"scale_out": "metric"}))
    world.run(1)
    assert "no enabled policy" in world.daemon.reporter.status.last_round.warnings[0]
    findings = preflight.check(world.settings, world.slurm, world.clouds, world.clock, "master")
    assert [finding.link for finding in findings if finding.advisory or not finding.ok] == ["policies"]


def test_preflight_gives_slurm_confs_lines_for_every_pool():
    world = World(pooled())
    world.slurm._config = Config(max_node_count=20)
    config = pooled(changed("gpu", partition="accelerated", features="v100"))
    [fault] = [f for f in preflight.check(config, world.slurm, world.clouds, world.clock, "master") if not f.ok]
    assert fault.detail.splitlines()[1:] == [
        "GresTypes=gpu",
        "MaxNodeCount=64",
        "NodeSet=elastic-gpu Feature=v100",
        "PartitionName=accelerated Nodes=elastic-gpu",
    ]


def test_status_metrics_demand_and_verify_tell_the_pools_apart():
    world = World(pooled())
    world.slurm.submit(A_GPU._replace(gres_per_node=(Gres("gpu", count=2),)), 5000)
    world.run(200)
    status, registry = world.daemon.reporter.status, CollectorRegistry()
    registry.register(metrics.StatusCollector(status))
    busy = [registry.get_sample_value("scaler_instances", {"pool": pool, "standing": "busy"}) for pool in POOLS]
    assert busy == [1, 0, 0, 0]
    assert any(line.startswith("gpu ") and "busy" in line for line in display.status(status))
    assert all(finding.ok for finding in verify.check(world.settings, world.slurm, status, world.clock.now()))

    world.slurm.submit(A_GPU, 5000)
    blank = dict.fromkeys(POOLS, GroupState())
    cluster, now = world.slurm.read(), world.clock.now()
    demand = estimate(cluster, slurm_only.supplies(cluster, world.daemon.rules, {"burst": ()}, blank, now), 0, now)
    assert demand.verdicts[0].reason == "it needs 1 more node of pool gpu"


def test_a_classic_group_that_becomes_a_pool_keeps_its_nodes_and_is_handed_back():
    world = with_idle_nodes(2, slurm={"scale_in_time": 86400})
    world.settings = pooled({"cpu": {"group": world.cloud.state.id, "cpu": 4}}, slurm={"scale_in_time": 86400})
    world.clouds = {"cpu": world.cloud}
    daemon = world.daemon = world.new_daemon()
    world.run(100)
    placeholder_nodes = placeholders.in_cluster(world.slurm.read())
    assert (len(elastic(world)), [placeholders.pool_of(placeholder) for placeholder in placeholder_nodes]) == (
        2,
        ["cpu"] * 8,
    )
    list(release(daemon))
    assert [instance.protected for instance in world.cloud.instances.values()] == [False, False]


@pytest.mark.parametrize(
    ("pools", "sections", "fault"),
    [
        (changed("gpu", gres="v100"), {}, "pools.gpu.gres is 'v100': must be as in gpu:1"),
        (changed("gpu", prise=1), {}, "did you mean pools.gpu.price?"),
        (changed("gpu", price=None), {}, "pools.gpu.price is missing; give every pool a price, or none"),
        (changed("gpu", group="g1"), {}, "pools.gpu.group is also used by spot"),
        (changed("new", cpu=4), {}, "pools.new.group is blank or missing"),
        (changed("GPU_2", group="g", cpu=4), {}, "pools.GPU_2 is 'GPU_2': must be a name of"),
        (POOLS, {"scaling": {"group": "g"}}, "as.group describes a single pool"),
        (POOLS, {"slurm": {"cpu": 4}}, "slurm.cpu describes a single pool"),
        (POOLS, {"metric": {"dimension_id": "x"}}, "metric.dimension-id describes a single pool"),
        (POOLS, {"slurm": {"variable_partition": None}}, "pools.gpu.partition is missing"),
        (["gpu"], {}, "pools must hold keys"),
        ({}, {}, "as.group is blank or missing"),
    ],
)
def test_a_fault_in_the_pools_is_named(pools, sections, fault):
    with pytest.raises(ConfigError) as refusal:
        pooled(pools, **sections)
    assert fault in " ".join(refusal.value.faults)


SHAPES = st.builds(
    Shape,
    st.sampled_from([2, 4, 16]),
    st.sampled_from([4000, 64000]),
    features=st.just(frozenset(["burst"])),
    gres=st.sampled_from([(), (Gres("gpu"),), (Gres("gpu", count=4),)]),
)
REQUESTS = st.builds(
    lambda **fields: Request(**fields),  # noqa: PLW0108 - Hypothesis would fill in every field of the bare tuple
    tasks=st.integers(1, 10),
    cpus_per_task=st.integers(1, 4),
    max_nodes=st.sampled_from([None, 1, 3]),
    memory_per_cpu=st.sampled_from([0, 500, 3000]),
    gres_per_task=st.sampled_from([(), (), (Gres("gpu"),)]),
)


@given(st.lists(st.tuples(SHAPES, st.integers(0, 4)), min_size=1, max_size=3), REQUESTS)
def test_what_is_bought_runs_the_job_and_a_pool_that_could_is_never_passed_over(pools, request):
    def starts_on(counts):
        slurm = SimulatedSlurm(SimulatedClock(), {"burst": "burst"}, Config(max_node_count=100))
        for number, shape in enumerate(shape for (shape, _most), n in zip(pools, counts) for _node in range(n)):
            slurm.register(f"n{number}", "", shape)
        return slurm.submit(request, 1).state == "RUNNING", slurm

    supplies = [
        Supply("burst", shape, f"p{n}", n + 1, maximum=most, launchable=most) for n, (shape, most) in enumerate(pools)
    ]
    demand = estimate(starts_on([])[1].read(), supplies, 0, 2e9)
    bought = [share.nodes for share in demand.by_pool.values()]
    assert all(count <= most for count, (_shape, most) in zip(bought, pools))
    assert starts_on(bought)[0] == demand.verdicts[0].counts
    for number, (_shape, most) in enumerate(pools):
        if enough := next((count for count in range(1, most + 1) if starts_on([0] * number + [count])[0]), 0):
            assert 0 < sum(count * (n + 1) for n, count in enumerate(bought)) <= enough * (number + 1)


TWO = {name: POOLS[name] for name in ("spot", "steady")}


def test_a_job_across_two_pools_buys_the_rest_only_once_the_sold_out_one_delivers(monkeypatch):
    world = World(pooled(TWO))
    bought = spy(monkeypatch, world, world.machines_of["steady"], "boot")
    world.cloud.stock = 0
    job = world.slurm.submit(nodes(11), 100)
    world.run(2 * 3600)
    assert len(bought) == 3
    world.cloud.stock = None
    world.run(3600)
    assert job.state == "COMPLETED"


def test_a_dead_node_that_cannot_be_replaced_does_not_keep_jobs_from_the_next_pool():
    world = World(pooled(TWO))
    world.cloud.set_limits(1, 1)
    world.run(200)
    world.slurm.switch_off(*elastic(world))
    world.run(1500)
    job = world.slurm.submit(ONE_NODE, 10)
    world.run(200)
    assert job.state == "COMPLETED"


def test_an_image_without_the_declared_gpus_is_reported():
    world = World(pooled())
    world.machines_of["gpu"].shape = replace(world.machines_of["gpu"].shape, gres=())
    world.slurm.submit(A_GPU, 10)
    world.run(900)
    status = world.daemon.reporter.status.model_copy(update={"running": True})
    broken = [f.detail for f in verify.check(world.settings, world.slurm, status, world.clock.now()) if not f.ok]
    assert broken == status.last_round.warnings
    assert broken[0].startswith("pool gpu: new nodes register without gpu:2")
