"""No server is billed without a job, unless it is held on purpose and an alert says so."""

import logging
from dataclasses import replace

import pytest

from slurm_scaler.planning.saved_state import Controls
from slurm_scaler.slurm.model import Request, Reservation, Shape
from tests.simulation.cloud import Switches
from tests.simulation.world import World
from tests.unit.daemon.support import (
    ONE_NODE,
    broken_links,
    elastic,
    every,
    instance_of,
    last_round,
    metric,
    nodes,
    run_until,
    settings,
    spy,
    with_idle_nodes,
)
from tests.unit.daemon.test_pools import TWO, pooled

MAX_UNUSED = 300 + 2 * 600 + 2 * 180
HOUR = 3600


def drain_every_node(world, reason):
    register = world.slurm.register

    def register_and_drain(name, *details):
        refuses, world.slurm.refuses = world.slurm.refuses, lambda _job: True
        register(name, *details)
        world.slurm.update_nodes([name], state="drain", reason=reason)
        world.slurm.refuses = refuses

    world.slurm.register = register_and_drain


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("extent", [{"whole_cluster": True}, {"whole_partition": "burst"}])
def test_a_reservation_of_all_nodes_keeps_none(extent, active):
    world = with_idle_nodes(2)
    world.slurm.reservations.append(Reservation("maintenance", frozenset(), active, **extent))
    world.run(400)
    assert (world.cloud.all_servers, elastic(world)) == ({}, [])


def test_a_held_job_keeps_no_node_that_it_names():
    world = with_idle_nodes(1)
    world.slurm.submit(Request(required_nodes=frozenset(elastic(world))), 10, held=True)
    world.run(400)
    assert world.cloud.all_servers == {}


@pytest.mark.parametrize("idle_time", [0, 60, 300, 1800])
def test_a_purchase_counts_against_a_job_whose_reason_changes_with_our_drain(idle_time, monkeypatch):
    world = World(settings(slurm={"scale_in_time": idle_time}))
    boots, writes = (
        spy(monkeypatch, world, world.machines, "boot"),
        spy(monkeypatch, world, world.slurm, "update_nodes"),
    )
    world.slurm.refuses = lambda _job: True
    world.slurm.reason_of = lambda _job: (
        "AssocGrpCPUMinutesLimit"
        if any(node.up and not node.drained for node in world.slurm.records.values())
        else "ReqNodeNotAvail"
    )
    world.slurm.submit(ONE_NODE, 10)
    world.run(660)
    assert len(boots) == 1
    world.run(4 * HOUR)
    assert len(boots) + sum("resume" in write for write in writes) <= 6


def test_a_job_that_was_estimated_a_node_too_low_gets_one_more_and_starts():
    world = World(settings())
    world.slurm.refuses = lambda _job: len(elastic(world)) < 3
    job = world.slurm.submit(nodes(2), 10)
    world.run(400)
    assert (job.state, len(world.cloud.all_servers)) == ("COMPLETED", 3)


def test_a_job_that_does_not_start_on_one_more_node_either_is_in_backoff_and_named(monkeypatch):
    world = World(settings())
    boots = spy(monkeypatch, world, world.machines, "boot")
    world.slurm.refuses = lambda _job: True
    world.slurm.submit(nodes(2), 10)
    world.run(1000)
    assert (len(boots), world.cloud.all_servers) == (3, {})
    assert "get no more nodes for now: 1 (Resources)" in last_round(world).warnings[0]


def test_a_job_that_lost_its_node_to_another_is_not_in_backoff():
    world = World(settings(), maximum=1)
    world.slurm.refuses = lambda job: job.id == "1" and "2" in world.slurm.jobs
    first, _second = (world.slurm.submit(ONE_NODE, 1000) for _job in range(2))
    world.run(1100)
    assert (first.state, last_round(world).jobs_in_backoff) == ("RUNNING", 0)


@pytest.mark.parametrize(("steps", "state"), [(16, "COMPLETED"), (10, "PENDING")])
def test_a_wide_job_keeps_its_nodes_while_a_policy_adds_them_one_by_one(steps, state):
    world = World(settings(scaling={"scale_out": "metric"}), maximum=16)
    world.cloud.policies = {"one at a time": True}
    job = world.slurm.submit(nodes(16), 10)
    for step in range(steps):
        world.clock.call_later(300 * step, lambda step=step: world.cloud.set_desired(step + 1))
    world.run(2800)
    assert list(metric(world, "scaler_unused_servers")) == ["slow-policy"]
    world.run(2600)
    assert (job.state, world.cloud.all_servers) == (state, {})


@pytest.mark.parametrize("on_stable_nodes", [False, True])
def test_a_wide_job_behind_a_long_one_buys_in_vain_only_once_and_starts_when_that_ends(on_stable_nodes, monkeypatch):
    world = World(settings(), maximum=4)
    if on_stable_nodes:
        world.slurm.register("stable", "stable", world.machines.shape, dynamic=False)
    boots = spy(monkeypatch, world, world.machines, "boot")
    world.slurm.submit(ONE_NODE, 3 * HOUR)
    wide = world.slurm.submit(nodes(4 + on_stable_nodes), 10)
    world.run(3 * HOUR - 100)
    assert broken_links(world) == {}
    assert (len(boots), len(world.cloud.all_servers), last_round(world).jobs_in_backoff) == (4, 1 - on_stable_nodes, 0)
    world.run(400)
    assert wide.state == "COMPLETED"


def test_a_spare_that_a_wide_job_waits_on_is_neither_drained_nor_alerted_on(monkeypatch):
    world = World(settings(slurm={"spare_nodes": 1}), maximum=8)
    world.slurm.submit(nodes(6), 3 * HOUR)
    for width in (6, 4):
        world.slurm.submit(nodes(width), 10)
    writes, alerts = spy(monkeypatch, world, world.slurm, "update_nodes"), []
    for _minute in range(150):
        world.run(60)
        alerts += metric(world, "scaler_unused_servers")
    assert (alerts, sum("resume" in write for write in writes) <= 2) == ([], True)


def test_a_job_that_stays_completing_is_alerted_on_and_its_server_stays():
    world = World(settings(), maximum=1)
    job = world.slurm.submit(ONE_NODE, 100)
    world.run(100)
    job.state = "COMPLETING"
    world.slurm.submit(ONE_NODE, 10)
    world.run(MAX_UNUSED + 100)
    assert (len(world.cloud.all_servers), metric(world, "scaler_unused_servers")) == (1, {"completing": 1})
    assert "job 1 is stuck in state COMPLETING" in broken_links(world)["cost"]
    assert metric(world, "scaler_growth_stopped") == {"unusable-servers": 1}


def test_servers_that_are_in_no_group_of_the_config_any_more_are_alerted_on():
    world = with_idle_nodes(2, World(pooled(TWO)))
    world.settings = pooled({"steady": TWO["steady"]})
    world.daemon = world.new_daemon()
    world.run(60)
    assert metric(world, "scaler_unused_servers") == {"steady orphaned": 2}
    assert "delete its server, or add the node" in broken_links(world)["cost"]


@pytest.mark.parametrize("reason", ["Reboot ASAP", "NHC: load", "file system maintenance"])
@pytest.mark.parametrize("after", [120, 1800])
def test_a_drain_of_all_busy_nodes_leaves_no_protected_mode_behind(reason, after):
    world = World(settings(), maximum=6)
    jobs = [world.slurm.submit(ONE_NODE, HOUR) for _job in range(6)]
    world.run(after)
    world.slurm.update_nodes(elastic(world), state="drain", reason=reason)
    world.run(900)
    assert not last_round(world).brakes["protected"] or after < 600
    world.slurm.update_nodes(elastic(world), state="resume")
    jobs.append(world.slurm.submit(ONE_NODE, 10))
    world.run(HOUR)
    assert ({job.state for job in jobs}, broken_links(world)) == ({"COMPLETED"}, {})


def test_servers_that_fail_after_a_job_are_counted():
    world = with_idle_nodes(3, slurm={"scale_in_time": 9999})
    world.slurm.update_nodes(elastic(world)[:2], state="drain", reason="NHC: load")
    world.cloud.delete_server(instance_of(world, elastic(world)[2]))
    world.run(800)
    assert (world.cloud.all_servers, metric(world, "scaler_failed_servers_total")) == ({}, {"": 2})


def test_an_undersized_server_is_named_and_forgotten_on_resume():
    world = World(settings())
    usual, world.machines.shape = world.machines.shape, replace(world.machines.shape, memory=7800)
    with_idle_nodes(1, world)
    world.machines.shape = usual
    job = world.slurm.submit(Request(memory_per_node=12000), 10)
    world.run(600)
    assert "7800 MiB, far below" in last_round(world).warnings[0]
    world.store.current_controls = Controls(resumed_at=world.clock.now())
    world.run(200)
    assert job.state == "COMPLETED"


def test_a_spare_that_has_been_idle_for_long_waits_with_a_job_for_its_other_nodes():
    world = World(settings(slurm={"spare_nodes": 1}))
    world.run(2 * HOUR)
    [spare] = elastic(world)
    job = world.slurm.submit(nodes(3), 1000)
    world.run(150)
    assert (spare in job.shares, metric(world, "scaler_unused_servers")) == (True, {})


@pytest.mark.parametrize(
    ("reason", "setting"),
    [
        ("NHC: check_fs_mount: /home not mounted", {}),
        ("lbnl: bad disk", {"health_check_reasons": ["NHC:", "lbnl:"]}),
        ("Prolog/Epilog failure", {}),
        ("Bad core count", {}),
        ("Reboot ASAP : reboot timed out", {}),
    ],
)
def test_nodes_that_a_health_check_or_slurm_drains_are_replaced_until_protected_mode(reason, setting, monkeypatch):
    world = World(settings(slurm=setting), maximum=4)
    boots = spy(monkeypatch, world, world.machines, "boot")
    drain_every_node(world, reason)
    world.slurm.submit(ONE_NODE, 10)
    world.run(500)
    assert {"nodes", "growth"} <= broken_links(world).keys()
    world.run(HOUR)
    assert (len(boots), world.cloud.all_servers) == (5, {})
    assert reason in broken_links(world)["growth"]
    assert metric(world, "scaler_growth_stopped") == {"protected": 1}


def test_an_invalid_registration_is_no_operators_drain_whatever_its_reason():
    world = with_idle_nodes(1, slurm={"scale_in_time": 9999})
    node = world.slurm.records[elastic(world)[0]]
    world.slurm.records[node.name] = replace(node, state=node.state | {"DRAIN", "INVALID_REG"}, reason="a new text")
    world.run(700)
    assert world.cloud.all_servers == {}


def test_a_node_that_a_health_check_drains_and_resumes_by_turns_is_replaced():
    world = World(settings(slurm={"spare_nodes": 1}))
    world.run(200)
    [name] = elastic(world)

    def flap():
        if (node := world.slurm.records.get(name)) and not node.reason.startswith("scaler"):
            world.slurm.update_nodes([name], state="resume" if node.drained else "drain", reason="NHC: load")

    every(world, 100, flap)
    world.run(1000)
    assert (name in elastic(world), len(world.cloud.all_servers)) == (False, 1)


@pytest.mark.parametrize("maximum", [4, 50])
def test_drains_of_node_after_node_trip_protected_mode_and_are_alerted_on(maximum):
    world = World(settings(), maximum=maximum)
    drain_every_node(world, "my-own-check failed")
    world.slurm.submit(ONE_NODE, 10)
    world.run(HOUR)
    held = min(maximum, 5)
    assert (len(world.cloud.all_servers), metric(world, "scaler_unused_servers")) == (held, {"drained": held})
    assert "slurm.health-check-reasons" in broken_links(world)["growth"]
    assert f"`scaler remove {elastic(world)[0]}`" in broken_links(world)["cost"]


@pytest.mark.parametrize(("reason", "advice"), [("Prolog error", "Prolog error"), ("Not responding", "6818")])
def test_a_node_that_fails_before_it_has_finished_a_job_is_a_boot_failure(reason, advice, monkeypatch):
    world = World(settings(), maximum=30)
    boots = spy(monkeypatch, world, world.machines, "boot")
    world.slurm.fails_jobs = lambda _node: reason
    for _job in range(6):
        world.slurm.submit(ONE_NODE, 1)
    world.run(HOUR)
    assert (len(boots), world.cloud.all_servers, last_round(world).brakes["protected"]) == (6, {}, True)
    assert advice in last_round(world).growth_limit


def test_a_few_bad_servers_among_many_on_their_first_job_do_not_trip_protected_mode():
    world = World(settings(), maximum=20)
    world.slurm.fails_jobs = lambda node: "Prolog error" if node in sorted(world.slurm.records)[:6] else None
    world.clock.call_later(70, lambda: setattr(world.slurm, "fails_jobs", lambda _node: None))
    jobs = [world.slurm.submit(ONE_NODE, 2 * HOUR) for _job in range(20)]
    world.run(1500)
    assert sum(job.starts > 1 for job in jobs) >= 5
    assert ({job.state for job in jobs}, last_round(world).brakes["protected"]) == ({"RUNNING"}, False)


def test_new_nodes_that_fail_for_a_moment_do_not_trip_protected_mode():
    world = World(settings(slurm={"spare_nodes": 6}))
    world.run(200)
    world.slurm.update_nodes(elastic(world), state="drain", reason="NHC: no home")
    world.run(200)
    world.slurm.update_nodes(elastic(world), state="resume")
    world.run(1000)
    assert (len(world.cloud.all_servers), broken_links(world)) == (6, {})


def test_only_a_job_restarts_the_idle_time():
    world = with_idle_nodes(2)
    touched, used = elastic(world)

    def resume():
        if touched in world.slurm.records and not world.slurm.records[touched].drained:
            world.slurm.update_nodes([touched], state="resume")

    every(world, 50, resume)
    world.run(100)
    world.slurm.submit(Request(required_nodes=frozenset([used])), 1)  # it ends between two rounds
    world.run(220)
    assert elastic(world) == [used]
    world.run(150)
    assert elastic(world) == []


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("error", "lasts"), [(8 * HOUR, 40), (-8 * HOUR, 40), (8 * HOUR, 9999), (-8 * HOUR, 9999)])
@pytest.mark.parametrize(("boots", "gone_after"), [(True, 380), (False, 600)])
def test_a_clock_that_jumps_neither_stretches_nor_cuts_a_timer(error, lasts, boots, gone_after, restarts):
    world = World(settings())
    world.machines.boot_seconds = 60 if boots else None
    job = world.slurm.submit(ONE_NODE, 20)
    world.clock.call_later(55, lambda: setattr(world.clock, "error", error))
    world.clock.call_later(55 + lasts, lambda: setattr(world.clock, "error", 0))
    world.run(200)
    if restarts:
        world.daemon = world.new_daemon()
    if not boots:
        world.slurm.cancel(job)
    world.run(gone_after - 290)
    assert len(world.cloud.all_servers) == 1
    world.run(250)
    assert world.cloud.all_servers == {}


def test_the_idle_time_goes_on_after_a_reboot_with_the_clock_behind(monkeypatch):
    world = with_idle_nodes(1)
    world.run(100)
    uptime = world.clock.monotonic
    booted_at, world.clock.error = uptime(), -8 * HOUR
    monkeypatch.setattr(world.clock, "monotonic", lambda: uptime() - booted_at)
    world.daemon = world.new_daemon()
    world.run(280)
    assert world.cloud.all_servers == {}


def test_a_removal_that_only_detaches_protected_instances_leaves_no_server():
    world = with_idle_nodes(3, World(settings(), switches=Switches(removing_protected_only_detaches=True)))
    world.run(500)
    assert world.cloud.all_servers == {}


def test_a_server_that_outlives_its_removal_is_alerted_on(monkeypatch):
    world = with_idle_nodes(1)
    remove = world.cloud.remove
    monkeypatch.setattr(world.cloud, "remove", lambda ids: remove(ids, delete_servers=False))
    world.run(1500)
    assert metric(world, "scaler_unused_servers") == {"not-removed": 1}


def test_the_minimum_and_spares_raise_no_alert():
    world = World(settings(slurm={"spare_nodes": 1}), minimum=2)
    world.run(2 * HOUR)
    assert (len(world.cloud.all_servers), metric(world, "scaler_unused_servers"), broken_links(world)) == (2, {}, {})


def test_a_request_to_remove_a_node_waits_for_its_job_and_overrides_a_drain():
    world = World(settings(slurm={"scale_in_time": 9999}))
    job = world.slurm.submit(ONE_NODE, 1000)
    world.slurm.submit(ONE_NODE, 10)
    world.run(150)
    [busy], names = job.shares, elastic(world)
    world.slurm.update_nodes(list({*names} - {busy}), state="drain", reason="mine")
    world.store.current_controls = Controls(remove=[instance_of(world, name) for name in names])
    world.run(100)
    assert (elastic(world), world.slurm.records[busy].drained) == ([busy], True)
    world.run(1000)
    assert (job.state, world.slurm.killed, world.cloud.all_servers) == ("COMPLETED", [], {})


def test_stable_nodes_fill_first_and_then_cheap_ones():
    world = World(pooled({name: {**pool, "spare-nodes": 1} for name, pool in TWO.items()}))
    world.slurm.register("stable", "stable", Shape(4, 1000, features=frozenset(["burst"])), dynamic=False)
    world.slurm.update_nodes(["stable"], weight="500")
    world.run(200)
    world.slurm.update_nodes(elastic(world), weight="1")  # as `scontrol reconfigure` does
    world.run(40)
    jobs = [world.slurm.submit(ONE_NODE, 100) for _job in range(3)]
    assert [name.rsplit("-", 1)[0] for job in jobs for name in job.shares] == ["stable", "node-spot", "node-steady"]


def test_the_log_names_the_job_behind_a_purchase_and_a_resume_and_nothing_routine(caplog):
    caplog.set_level(logging.INFO, "slurm_scaler")
    world = with_idle_nodes(1)
    [name] = elastic(world)
    run_until(world, lambda: world.slurm.records[name].drained)
    world.slurm.submit(ONE_NODE, 10)
    world.run(100)
    assert (
        "resize the scaling group from 0 to 1 servers: 1 more node needed for 1 waiting job: 1 (Resources)"
        in caplog.messages
    )
    assert f"resume {name}: job 2 (Resources) needs it" in caplog.messages
    assert not [line for line in caplog.messages if line.startswith(("touch", "report"))]
