"""The real loop over simulated services."""

import logging
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from slurm_scaler.cloud.connection import CloudError
from slurm_scaler.errors import SlurmError
from slurm_scaler.planning import marks, placeholders
from slurm_scaler.release import release
from slurm_scaler.slurm.model import Request, Reservation
from tests.simulation.cloud import Switches
from tests.simulation.world import World
from tests.unit.daemon.support import (
    ONE_NODE,
    elastic,
    failing,
    instance_of,
    nodes,
    run_until,
    settings,
    spy,
    with_idle_nodes,
)

EACH_SWITCH = [Switches(), *(Switches(**{name: not value}) for name, value in asdict(Switches()).items())]


@pytest.mark.parametrize("switches", EACH_SWITCH)
def test_from_zero_and_back_whatever_the_cloud_turns_out_to_do(switches, caplog):
    world = World(settings(scaling={"list_instance_limit": 5}), maximum=14, switches=switches)
    world.slurm.submit(nodes(12), 100)
    world.slurm.submit(ONE_NODE, 2000)
    world.run(1500)
    assert (len(world.slurm.jobs), len(elastic(world)), world.cloud.state.desired) == (1, 1, 1)
    world.run(1500)
    assert (world.slurm.jobs, world.slurm.killed, world.cloud.all_servers, elastic(world)) == ({}, [], {}, [])
    assert (max(world.cloud.workloads), world.cloud.workloads[-1]) == (13, 0)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_whole_shortfall_is_asked_for_once_up_to_the_maximum(monkeypatch):
    world = World(settings())
    calls = spy(monkeypatch, world, world.cloud, "set_desired")
    for _job in range(20):
        world.slurm.submit(ONE_NODE, 5000)
    world.run(600)
    assert calls == [(0, 8)]
    assert world.cloud.workloads[-1] == 20
    assert all(instance.protected for instance in world.cloud.instances.values())


def test_idle_nodes_go_after_scale_in_time_down_to_the_minimum():
    world = with_idle_nodes(4, World(settings(slurm={"scale_in_time": 1000}), minimum=1))
    world.run(900)
    assert len(elastic(world)) == 4
    world.run(300)
    [survivor] = elastic(world)
    assert not world.slurm.records[survivor].drained


def test_nodes_that_a_waiting_job_needs_stay_while_the_others_boot():
    world = with_idle_nodes(2, slurm={"scale_in_time": 120})
    first = elastic(world)
    world.machines.boot_seconds = 500
    job = world.slurm.submit(nodes(3), 1000)
    world.run(600)
    assert job.state == "RUNNING"
    assert set(first) < set(job.shares)


@pytest.mark.parametrize("guard", ["running", "suspended", "reserved", "drained", "stable", "prepaid", "standby"])
def test_what_is_never_removed(guard):
    world = with_idle_nodes(2)
    kept = elastic(world)[0]
    key = instance_of(world, kept)
    if guard in ("running", "suspended"):
        job = world.slurm.submit(ONE_NODE, 99999)
        [kept] = job.shares
        if guard == "suspended":
            world.slurm.suspend(job)
    elif guard == "reserved":
        world.slurm.reservations.append(Reservation("next week", frozenset([kept]), active=False))
    elif guard == "drained":
        world.slurm.update_nodes([kept], state="drain", reason="Low disk space, keep")
    elif guard == "stable":
        world.settings = settings(slurm={"stable_nodes": kept})
        world.daemon = world.new_daemon()
    elif guard == "prepaid":
        world.cloud.all_servers[key] = replace(world.cloud.all_servers[key], prepaid=True)
    else:
        world.cloud.instances[key] = replace(world.cloud.instances[key], life_cycle="STANDBY")
    world.run(3000)
    assert elastic(world) == [kept]
    assert world.slurm.records[kept].reason == ("Low disk space, keep" if guard == "drained" else "")


def test_a_job_that_lands_just_before_the_drain_gets_its_node_back(monkeypatch):
    world = with_idle_nodes(1)
    real_update, jobs = world.slurm.update_nodes, []

    def submit_then_update(names, **fields):
        if fields.get("state") == "drain" and not jobs:
            jobs.append(world.slurm.submit(ONE_NODE, 5000))
        real_update(names, **fields)

    monkeypatch.setattr(world.slurm, "update_nodes", submit_then_update)
    world.run(1000)
    assert (jobs[0].state, world.slurm.killed) == ("RUNNING", [])
    assert not world.slurm.records[elastic(world)[0]].drained


def test_a_node_that_registers_at_the_last_moment_is_not_removed(monkeypatch):
    world = World(settings(), maximum=1)
    world.machines.boot_seconds = None
    job = world.slurm.submit(ONE_NODE, 5000)
    real_snapshot = world.daemon.reader.take_snapshot

    def read_then_register(saved):
        snapshot = real_snapshot(saved)
        joined = [instance.joined_at for instance in snapshot.instances]
        if joined and snapshot.now - joined[0] >= 600 and not elastic(world):
            world.slurm.register(*next(iter(world.machines.running.values())), world.machines.shape)
        return snapshot

    monkeypatch.setattr(world.daemon.reader, "take_snapshot", read_then_register)
    world.run(1000)
    assert (job.state, world.slurm.killed) == ("RUNNING", [])


def test_an_operators_drain_since_the_snapshot_is_not_overwritten(monkeypatch):
    world = with_idle_nodes(1)
    [name] = elastic(world)
    real_snapshot = world.daemon.reader.take_snapshot

    def read_then_drain(saved):
        snapshot = real_snapshot(saved)
        if snapshot.now - snapshot.cluster.nodes[name].last_busy_at >= 300:
            world.slurm.update_nodes([name], state="drain", reason="mine")
        return snapshot

    monkeypatch.setattr(world.daemon.reader, "take_snapshot", read_then_drain)
    world.run(1000)
    assert world.slurm.records[name].reason == "mine"


def test_a_drained_node_is_resumed_rather_than_another_bought():
    world = with_idle_nodes(1)
    [name] = elastic(world)
    run_until(world, lambda: world.slurm.records[name].drained)
    job = world.slurm.submit(ONE_NODE, 1000)
    world.run(200)
    assert (list(job.shares), elastic(world)) == ([name], [name])


def test_an_operators_drain_between_two_of_ours_is_kept(monkeypatch):
    world = with_idle_nodes(2)
    names, update = set(elastic(world)), world.slurm.update_nodes

    def let_an_operator_in(nodes, **fields):
        update(nodes, **fields)
        if fields.get("state") == "drain":
            monkeypatch.undo()
            names.difference_update(nodes)
            update(list(names), state="drain", reason="bad disk")

    monkeypatch.setattr(world.slurm, "update_nodes", let_an_operator_in)
    world.run(2000)
    assert [world.slurm.records[name].reason for name in names] == ["bad disk"]


def test_a_node_is_not_resumed_once_its_removal_may_have_landed(monkeypatch):
    world = with_idle_nodes(1)
    [name] = elastic(world)
    real_remove = world.cloud.remove

    def land(ids):
        real_remove(ids)
        monkeypatch.undo()

    def land_late(ids):
        monkeypatch.setattr(world.cloud, "remove", failing(CloudError("timed out")))
        world.clock.call_later(30, lambda: land(ids))
        world.slurm.submit(ONE_NODE, 1000)
        raise CloudError("timed out")

    monkeypatch.setattr(world.cloud, "remove", land_late)
    monkeypatch.setattr(world.cloud, "set_desired", failing(CloudError("timed out")))
    world.run(2000)
    assert (name not in world.slurm.records, world.slurm.jobs, world.slurm.killed) == (True, {}, [])


@pytest.mark.parametrize("minimum", [0, 1])
def test_an_instance_that_never_registers_is_replaced(minimum):
    world = World(settings(slurm={"register_timeout_minutes": 5}), minimum=minimum)
    world.machines.boot_seconds = None
    job = world.slurm.submit(ONE_NODE, 5000)
    world.run(290)
    [broken] = world.cloud.all_servers
    world.machines.boot_seconds = 60
    world.run(200)
    assert job.state == "RUNNING"
    assert broken not in world.cloud.all_servers
    assert len(world.cloud.all_servers) == 1


def test_an_image_with_the_wrong_feature_is_not_bought_up_to_the_maximum():
    world = World(settings())
    world.machines.shape = replace(world.machines.shape, features=frozenset())
    world.slurm.submit(ONE_NODE, 10)
    world.run(590)
    assert len(world.cloud.all_servers) == 1
    assert "not in partition burst" in world.daemon.reporter.status.last_round.members[0].detail


def test_a_node_that_stays_down_is_removed_and_one_that_recovers_is_not():
    world = with_idle_nodes(2, slurm={"scale_in_time": 9999, "down_timeout_minutes": 4})
    dead, flaky = elastic(world)
    world.slurm.switch_off(dead)
    world.slurm.switch_off(flaky)
    world.run(200)
    world.slurm.register(*world.machines.running[instance_of(world, flaky)], world.machines.shape)
    assert len(world.cloud.all_servers) == 2
    world.run(200)
    assert elastic(world) == [flaky]


def test_a_lost_servers_job_is_requeued_and_its_node_deleted():
    world = World(settings())
    job = world.slurm.submit(ONE_NODE, 5000)
    world.run(100)
    [lost] = job.shares
    world.cloud.delete_server(instance_of(world, lost))
    world.run(10)
    assert job.state == "PENDING"
    world.run(200)
    assert job.state == "RUNNING"
    assert elastic(world) == list(job.shares) != [lost]


@pytest.mark.parametrize("drained", [False, True])
def test_a_server_that_came_and_went_unseen_leaves_no_node(drained):
    world = World(settings())
    for name in ("node-ab12cd34", "workstation"):
        world.slurm.register(name, "10.9.9.9", world.machines.shape)
        if drained:
            world.slurm.update_nodes([name], state="drain", reason="NHC: load")
        world.slurm.switch_off(name)
    world.run(400)
    assert (elastic(world), "workstation" in world.slurm.records) == ([], True)


def test_an_unknown_node_gets_the_manuals_warning_and_is_left_alone(caplog):
    world = World(settings(slurm={"stable_nodes": "hpc-[1-2]"}))
    for name in ("hpc-1", "hpc-2", "stranger"):
        world.slurm.register(name, name, world.machines.shape)
    before = world.slurm.nodes()
    world.run(3000)
    assert [message.partition(";")[0] for message in caplog.messages if "node:" in message] == [
        "node:[stranger] status isn't DOWN"
    ]
    assert {name: world.slurm.records[name] for name in before} == before


def test_an_instance_added_by_hand_is_left_alone():
    world = World(settings())
    key = world.cloud.add_by_hand("my-server")
    world.run(3000)
    assert not world.cloud.instances[key].protected
    assert (world.slurm.records["my-server"].extra, world.slurm.records["my-server"].reason) == ("", "")


def test_a_node_of_another_name_is_found_by_its_address():
    world = World(settings())
    world.machines.boot_seconds = None
    world.slurm.submit(ONE_NODE, 5000)
    world.run(60)
    [(key, (_hostname, address))] = world.machines.running.items()
    world.slurm.register("worker7.example.test", address, world.machines.shape)
    world.run(1000)
    assert marks.labelled_instance(world.slurm.records["worker7.example.test"]) == key


def test_a_node_under_its_full_domain_name_is_found_though_ecs_has_no_address_for_it_yet():
    world = World(settings(slurm={"boot_failure_limit": 1}))
    world.machines.boot_seconds = None
    world.slurm.submit(ONE_NODE, 5000)
    world.run(60)
    [(key, (hostname, address))] = world.machines.running.items()
    world.cloud.all_servers[key] = replace(world.cloud.all_servers[key], addresses=frozenset())
    world.run(200)
    world.slurm.register(f"{hostname}.example.test", address, world.machines.shape)
    world.run(1000)
    assert marks.labelled_instance(world.slurm.records[f"{hostname}.example.test"]) == key


def test_a_new_server_with_a_lost_ones_name_and_address_is_not_taken_for_it():
    world = World(settings())
    world.cloud.reuses_names = True
    job = world.slurm.submit(ONE_NODE, 5000)
    world.run(100)
    [name], [lost] = job.shares, world.cloud.all_servers
    world.cloud.delete_server(lost)
    world.run(1000)
    assert (list(job.shares), job.starts) == ([name], 2)
    assert [marks.labelled_instance(world.slurm.records[name])] == list(world.cloud.all_servers) != [lost]


def test_an_invalid_registration_is_a_boot_failure():
    world = World(settings(slurm={"boot_failure_limit": 1}))
    world.slurm.refuses = lambda _job: True
    world.slurm.submit(ONE_NODE, 10)
    register = world.slurm.register

    def register_too_small(name, *details):
        register(name, *details)
        node = world.slurm.records[name]
        world.slurm.records[name] = replace(node, state=node.state | {"DRAIN", "INVALID_REG"}, reason="Low RealMemory")

    world.slurm.register = register_too_small
    world.run(800)
    assert world.cloud.all_servers == {}
    assert "registration is wrong (Low RealMemory)" in world.daemon.reporter.status.last_round.growth_limit


def test_an_instance_that_may_be_a_busy_node_of_unknown_name_and_address_stays():
    world = World(settings())
    world.machines.boot_seconds = None
    world.slurm.submit(ONE_NODE, 5000)
    world.run(60)
    world.slurm.register("behind-nat", "192.0.2.1", world.machines.shape)
    world.run(2000)
    assert len(world.cloud.all_servers) == 1


def test_an_instance_that_may_be_a_node_of_slurm_conf_stays():
    world = World(settings(slurm={"stable_nodes": "hpc-1"}), minimum=1)
    world.machines.boot_seconds = None
    world.clock.sleep(60)
    world.slurm.register("hpc-1", "hpc-1.example.test", world.machines.shape, dynamic=False)
    before = list(world.cloud.all_servers)
    world.run(2000)
    assert list(world.cloud.all_servers) == before


def test_an_instance_that_ecs_says_nothing_of_does_not_hold_a_job_up_for_ever(monkeypatch):
    world = World(settings())
    world.machines.boot_seconds = None
    monkeypatch.setattr(world.cloud, "servers", lambda *_ids: {})
    world.slurm.submit(ONE_NODE, 10)
    world.run(100)
    world.machines.boot_seconds = 60
    world.run(700)
    assert world.slurm.jobs == {}
    assert "ECS does not list its server" in world.daemon.reporter.status.last_round.warnings[0]


def test_a_member_on_standby_does_not_keep_the_group_refilling():
    world = with_idle_nodes(2, World(settings(), switches=Switches(removal_lowers_desired=False)))
    key = next(iter(world.cloud.instances))
    world.cloud.instances[key] = replace(world.cloud.instances[key], life_cycle="STANDBY", protected=False)
    world.run(1000)
    assert (list(world.cloud.all_servers), world.cloud.state.desired) == ([key], 1)


def test_nothing_is_bought_for_a_job_that_a_drained_member_keeps_from_its_size():
    world = with_idle_nodes(1, World(settings(), maximum=4))
    world.slurm.update_nodes(elastic(world), state="drain", reason="mine")
    world.slurm.submit(nodes(4), 10)
    world.run(100)
    assert len(world.cloud.all_servers) == 1


def test_newly_declared_features_reach_the_placeholders():
    world = with_idle_nodes(1)
    world.run(600)
    world.settings = settings(slurm={"features": "avx"})
    world.daemon = world.new_daemon()
    world.run(10)
    assert {node.shape.features for node in world.slurm.records.values()} == {frozenset(["avx", "burst"])}


def test_release_does_not_resume_a_node_whose_server_is_being_deleted():
    world = with_idle_nodes(1, World(settings(), switches=Switches(server_outlives_its_row=True)))
    run_until(world, lambda: not world.cloud.instances)
    world.slurm.submit(ONE_NODE, 1000)
    daemon = world.new_daemon()
    list(release(daemon))
    world.clock.sleep(100)
    assert (world.slurm.killed, world.slurm.records) == ([], {})


def test_a_job_that_asks_for_all_of_the_flavours_memory_buys_nothing(monkeypatch):
    world = World(settings())
    boots = spy(monkeypatch, world, world.machines, "boot")
    world.slurm.submit(Request(memory_per_node=16384), 10)
    world.run(1000)
    assert boots == []
    assert all(node.shape.memory <= world.machines.shape.memory for node in world.slurm.records.values())


def test_a_job_that_the_nodes_turn_out_too_small_for_buys_one_node_once():
    world = World(settings())
    world.machines.shape = replace(world.machines.shape, memory=14000, sockets=2, tmp_disk=40000)
    world.slurm.submit(Request(memory_per_node=15000), 10)
    world.run(1000)
    world.daemon = world.new_daemon()
    world.run(100)
    assert (world.cloud.all_servers, world.cloud.state.desired) == ({}, 0)
    assert {node.shape for node in world.slurm.records.values()} == {world.machines.shape}


@pytest.mark.parametrize(("memory", "expected"), [(12600, "8 CPUs, 12600 MiB"), (1, "8 CPUs, 131072 MiB")])
def test_the_file_gives_the_shape_when_the_flavour_cannot_be_read(monkeypatch, memory, expected):
    world = World(settings(slurm={"cpu": 8, "memory": memory}))
    monkeypatch.setattr(world.cloud, "flavor", failing(CloudError("no permission", 403, "AS.0011")))
    world.run(1)
    assert world.daemon.reporter.status.last_round.node_shape == expected


def test_placeholders_follow_the_maximum_are_repaired_and_never_run_out(monkeypatch):
    world = World(settings(), maximum=30)
    world.run(1)
    real_delete = world.slurm.delete_nodes

    def delete_but_not_all(names):
        real_delete(names)
        assert placeholders.in_cluster(world.slurm.read())

    monkeypatch.setattr(world.slurm, "delete_nodes", delete_but_not_all)
    with_idle_nodes(30, world)
    world.cloud.set_limits(0, 32)
    world.slurm.update_nodes([placeholders.in_cluster(world.slurm.read())[3].name], state="resume")
    world.run(10)
    placeholder_nodes = placeholders.in_cluster(world.slurm.read())
    assert [(node.shape, "FUTURE" in node.state) for node in placeholder_nodes] == [(world.machines.shape, True)] * 32


def test_the_group_grows_no_further_than_slurm_has_room_for():
    world = World(settings(), maximum=2)
    world.cloud.set_limits(0, 50)
    for _job in range(50):
        world.slurm.submit(ONE_NODE, 5000)
    world.run(200)
    assert len(elastic(world)) == len(world.cloud.all_servers) == 10
    assert "MaxNodeCount=100" in world.daemon.reporter.status.last_round.warnings[0]


@pytest.mark.parametrize(
    ("side", "method", "error"),
    [("slurm", "read", SlurmError("timed out")), ("cloud", "servers", CloudError("HTTP 502", 502))],
)
def test_nothing_is_removed_while_a_read_fails(monkeypatch, side, method, error):
    world = with_idle_nodes(2)
    monkeypatch.setattr(getattr(world, side), method, failing(error))
    world.run(3000)
    assert (len(world.cloud.all_servers), world.daemon.reporter.status.errors) == (2, [str(error)])
    monkeypatch.undo()
    world.run(200)
    assert world.cloud.all_servers == {}


def test_an_instance_missing_from_the_list_keeps_its_node_and_job(monkeypatch):
    world = World(settings())
    job = world.slurm.submit(ONE_NODE, 5000)
    world.run(100)
    monkeypatch.setattr(world.cloud, "instance_page", lambda _start, _limit: (0, []))
    world.run(1000)
    assert (job.state, job.starts, world.slurm.killed) == ("RUNNING", 1, [])


def test_nothing_is_removed_when_slurm_lists_no_stable_node():
    world = with_idle_nodes(1, slurm={"stable_nodes": "hpc-1"})
    world.run(1000)
    assert len(elastic(world)) == 1


def test_one_instance_that_cannot_be_removed_does_not_hold_up_the_rest(monkeypatch):
    world = with_idle_nodes(6)
    stuck, real_remove = instance_of(world, elastic(world)[2]), world.cloud.remove

    def remove(ids):
        if stuck in ids:
            raise CloudError("the batch failed", 400, "AS.4030")
        real_remove(ids)

    monkeypatch.setattr(world.cloud, "remove", remove)
    world.run(500)
    assert list(world.cloud.all_servers) == [stuck]


def test_page_and_batch_limits(monkeypatch):
    world = with_idle_nodes(7, scaling={"list_instance_limit": 2, "delete_instance_limit": 3})
    pages = spy(monkeypatch, world, world.cloud, "instance_page")
    removals = spy(monkeypatch, world, world.cloud, "remove")
    world.run(500)
    assert {limit for _at, _start, limit in pages} == {2}
    assert [len(ids) for _at, ids in removals] == [3, 3, 1]


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("health_audit_period", "set node-"),
        ("metric_report_period", "report workload"),
        ("scale_in_period", "drain "),
        ("delete_instance_period", "remove "),
        ("discover_instance_period", "label "),
        ("diff_instance_and_node_period", "delete node"),
    ],
)
def test_a_period_bounds_how_often_its_action_runs(monkeypatch, key, words):
    def gaps(period):
        world = World(settings(task={"metric_report_period": 0, key: period}, slurm={"scale_in_time": 30}))
        done = spy(monkeypatch, world, world.daemon.reporter, "did")
        for _wave in range(5):
            job = world.slurm.submit(ONE_NODE, 9999 if key == "health_audit_period" else 60)
            world.run(100)
            if key == "health_audit_period":
                world.cloud.delete_server(instance_of(world, *job.shares))
            world.run(150)
        times = sorted({at for at, action in done if str(action).startswith(words)})
        return [later - earlier for earlier, later in zip(times, times[1:])]

    assert min(gaps(0)) < 400 <= min(gaps(400))


def test_growth_waits_for_no_period():
    keys = ["health_audit", "metric_report", "scale_in", "delete_instance", "discover_instance"]
    world = World(settings(task={f"{key}_period": 3600 for key in keys}))
    world.run(20)
    world.slurm.submit(ONE_NODE, 10)
    world.run(5)
    assert world.cloud.state.desired == 1


def test_a_paused_group_is_left_as_it_is():
    world = with_idle_nodes(1)
    world.cloud.set_enabled(False)
    world.run(1000)
    assert not world.slurm.records[elastic(world)[0]].drained
    assert "the scaling group is PAUSED" in world.daemon.reporter.status.last_round.warnings[0]


def test_a_scaler_on_another_host_stands_by_until_the_first_has_stopped():
    world = World(settings())
    world.run(20)
    world.daemon = world.new_daemon("backup")
    world.slurm.submit(ONE_NODE, 10)
    world.run(100)
    assert world.cloud.state.desired == 0
    world.run(100)
    assert world.cloud.state.desired == 1


def test_release_takes_away_all_that_is_ours_and_nothing_else():
    world = World(settings(), minimum=1)
    world.clock.sleep(100)
    [operators] = world.cloud.instances
    world.cloud.set_protection([operators], True)
    with_idle_nodes(3, world)
    held = elastic(world)[0]
    world.slurm.update_nodes([held], state="drain", reason="mine")
    run_until(world, lambda: sum(node.drained for node in world.slurm.records.values()) == 3)

    def run_release():
        daemon = world.new_daemon()
        return list(release(daemon))

    assert run_release()
    assert {name: (node.drained, node.extra) for name, node in world.slurm.records.items()} == {
        name: (name == held, "") for name in elastic(world)
    }
    assert [key for key, instance in world.cloud.instances.items() if instance.protected] == [operators]
    assert (len(world.cloud.all_servers), run_release()) == (3, [])


@hypothesis_settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(1, 5), st.integers(1, 500), st.booleans()), max_size=8),
    st.builds(Switches, **dict.fromkeys(asdict(Switches()), st.booleans())),
    st.integers(0, 2),
)
def test_any_workload_runs_unharmed_and_leaves_only_the_minimum(workload, switches, minimum):
    world = World(settings(slurm={"scale_in_time": 60}), minimum, 5, switches)
    for gap, width, seconds, restart in workload:
        world.run(gap)
        world.slurm.submit(nodes(width), seconds)
        if restart:
            world.daemon = world.new_daemon()
        assert len(world.cloud.instances) <= 5
    world.run(sum(seconds + 200 for _gap, _width, seconds, _restart in workload) + 400)
    assert (world.slurm.jobs, world.slurm.killed) == ({}, [])
    assert len(world.cloud.all_servers) == len(elastic(world)) == minimum
    assert not any(node.drained for node in world.slurm.records.values())
