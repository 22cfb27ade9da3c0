"""What keeps a scaler that nobody watches from spending, and how fast it reacts."""

import logging
from dataclasses import replace

import pytest

from slurm_scaler.cloud.connection import CloudError
from slurm_scaler.daemon import Daemon
from slurm_scaler.metrics import StatusCollector
from slurm_scaler.planning.saved_state import Controls
from slurm_scaler.release import release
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

SHORTAGES = [
    Switches(),
    Switches(failure_shows_in_detail=False),
    Switches(sold_out_refuses_update=True),
    Switches(sold_out_disables_group=True),
    Switches(sold_out_disables_group=True, failure_shows_in_detail=False),
]


def limit(world):
    return world.daemon.reporter.status.last_round.growth_limit


def raises(calls):
    return [at for at, number in calls if number]


@pytest.mark.parametrize("switches", SHORTAGES)
def test_a_shortage_backs_off_for_longer_each_time_across_restarts_and_ends_unaided(switches, monkeypatch):
    world = World(settings(), switches=switches)
    world.cloud.stock = 0
    calls = spy(monkeypatch, world, world.cloud, "set_desired")
    world.slurm.submit(nodes(2), 10)
    for _restart in range(12):
        world.run(200)
        world.daemon = world.new_daemon()
    first, second, third, fourth = raises(calls)
    assert 300 <= second - first < 600 <= third - second < 1200 <= fourth - third
    world.run(10)
    assert "sold out" in limit(world)
    assert (world.cloud.state.enabled, world.cloud.state.desired) == (True, 0)
    world.cloud.stock = None
    world.run(2600)
    assert (world.slurm.jobs, world.cloud.all_servers) == ({}, {})


@pytest.mark.parametrize("switches", SHORTAGES)
def test_scale_in_goes_on_during_a_shortage_and_spares_the_busy_node(switches):
    world = with_idle_nodes(3, World(settings(slurm={"scale_in_time": 120}), switches=switches))
    busy = world.slurm.submit(ONE_NODE, 9999)
    world.cloud.stock = 0
    world.slurm.submit(nodes(5), 10)
    world.run(280)
    assert (elastic(world), world.slurm.killed) == (list(busy.shares), [])


def test_a_launch_that_is_stuck_without_a_word_is_cancelled_by_its_age(monkeypatch):
    world = World(settings(), switches=Switches(failure_shows_in_detail=False))
    monkeypatch.setattr(world.cloud, "launch_failure", failing(CloudError("no permission", 403, "AS.0011")))
    world.cloud.stock = 0
    world.slurm.submit(ONE_NODE, 10)
    world.run(700)
    assert (world.cloud.state.desired, "no new server appeared in 10 minutes" in limit(world)) == (0, True)


def test_an_instance_that_comes_late_is_kept_when_the_launch_is_cancelled():
    world = World(settings())
    world.cloud.stock = 0
    job = world.slurm.submit(ONE_NODE, 9999)
    run_until(world, lambda: world.cloud.last_activity[1])
    world.cloud.stock = 1
    world.run(1000)
    assert (job.state, world.slurm.killed, world.cloud.state.desired) == ("RUNNING", [], 1)


def test_boot_failures_lead_to_protected_mode_which_outlasts_a_restart_and_is_lifted_by_resume():
    world = World(settings(slurm={"boot_failure_limit": 3, "register_timeout_minutes": 2}))
    world.machines.boot_seconds = None
    world.slurm.submit(ONE_NODE, 10)
    world.run(1000)
    world.daemon, world.machines.boot_seconds = world.new_daemon(), 60
    world.run(3000)
    assert (world.cloud.all_servers, len(world.slurm.jobs)) == ({}, 1)
    assert "protected mode, because 3 servers in a row never became usable" in limit(world)
    assert "check that its image runs `slurmd -Z`" in limit(world)
    world.store.current_controls = Controls(resumed_at=world.clock.now())
    world.run(200)
    assert world.slurm.jobs == {}


def test_a_node_that_works_resets_the_count():
    world = World(settings(slurm={"boot_failure_limit": 2, "register_timeout_minutes": 2, "scale_in_time": 10}))
    for _round in range(3):
        world.machines.boot_seconds = None
        world.slurm.submit(ONE_NODE, 10)
        world.run(100)
        world.machines.boot_seconds = 60
        world.run(400)
    assert (world.slurm.jobs, limit(world)) == ({}, None)


def test_a_launch_of_which_most_worked_does_not_lead_to_protected_mode():
    world = World(settings(slurm={"boot_failure_limit": 2}))
    real_boot = world.machines.boot

    def boot(server_id, hostname):
        world.machines.boot_seconds = 60 if len(world.machines.running) >= 2 else None
        return real_boot(server_id, hostname)

    world.machines.boot = boot
    for _job in range(6):
        world.slurm.submit(ONE_NODE, 10)
    world.run(1000)
    assert (world.cloud.all_servers, limit(world)) == ({}, None)


def test_nodes_that_vanish_from_slurm_together_go_slowly_and_are_no_boot_failures():
    world = with_idle_nodes(8, slurm={"scale_in_time": 9999})
    world.slurm.delete_nodes(elastic(world))
    world.run(800)
    assert (len(world.cloud.all_servers), limit(world)) == (7, None)


def test_keys_that_may_not_pause_the_group_still_scale_in(monkeypatch):
    world = with_idle_nodes(2)
    monkeypatch.setattr(world.cloud, "set_enabled", failing(CloudError("no permission", 403, "AS.0011")))
    world.cloud.state = replace(world.cloud.state, desired=3)
    before = set(world.cloud.all_servers)
    world.run(400)
    assert before.isdisjoint(world.cloud.all_servers)


def test_a_group_in_error_for_no_stated_cause_is_enabled_again(monkeypatch):
    world = World(settings(), switches=Switches(sold_out_disables_group=True, failure_shows_in_detail=False))
    monkeypatch.setattr(world.cloud, "launch_failure", lambda _since: None)
    world.cloud.stock = 0
    world.slurm.submit(ONE_NODE, 10)
    world.run(100)
    world.cloud.stock = None
    world.run(500)
    assert world.slurm.jobs == {}


def test_a_release_in_the_middle_of_a_cancellation_buys_nothing():
    world = World(settings())
    world.cloud.stock = 0
    world.slurm.submit(nodes(3), 10)
    run_until(world, lambda: not world.cloud.state.enabled)
    world.cloud.stock, daemon = None, world.new_daemon()
    list(release(daemon))
    world.clock.sleep(300)
    assert (world.cloud.state.enabled, world.cloud.all_servers) == (True, {})


def test_many_jobs_that_never_start_do_not_take_turns_to_keep_a_node_and_resume_lets_them_count_again():
    world = World(settings(), maximum=2)
    world.slurm.refuses = lambda _job: True
    for _job in range(40):
        world.slurm.submit(ONE_NODE, 10)
    world.run(600)
    assert world.cloud.all_servers == {}
    world.store.current_controls = Controls(resumed_at=world.clock.now())
    world.run(5)
    assert world.cloud.state.desired == 2


def test_when_many_nodes_are_unresponsive_they_go_slowly_and_may_come_back():
    world = with_idle_nodes(8, slurm={"scale_in_time": 9999, "down_timeout_minutes": 1})
    for name in elastic(world):
        world.slurm.switch_off(name)
    world.run(200)
    world.daemon = world.new_daemon()
    world.run(80)
    assert len(world.cloud.all_servers) == 7
    for hostname, address in world.machines.running.values():
        world.slurm.register(hostname, address, world.machines.shape)
    world.run(1000)
    assert len(world.cloud.all_servers) == 7


def test_a_job_that_never_starts_counts_ever_more_rarely(monkeypatch):
    world = World(settings())
    calls = spy(monkeypatch, world, world.cloud, "set_desired")
    world.slurm.refuses = lambda job: job.id == "1"
    world.slurm.submit(ONE_NODE, 10)
    world.run(7000)
    _first, *times = raises(calls)  # the second is for one more node
    gaps = [later - earlier for earlier, later in zip(times, times[1:])]
    assert 600 < gaps[0] < 1200 < gaps[1] < 2400 < gaps[2]
    other = world.slurm.submit(ONE_NODE, 10)
    world.run(200)
    assert other.state == "COMPLETED"


@pytest.mark.parametrize(("paused", "servers"), [("everything", 1), ("scale-in", 3)])
def test_a_pause_holds_until_resume(paused, servers):
    world = with_idle_nodes(1)
    world.store.current_controls = Controls(paused=paused, reason="incident 7")
    world.slurm.submit(nodes(3), 10)
    world.run(3000)
    assert len(world.cloud.all_servers) == servers
    what = "the scaler" if paused == "everything" else paused
    warning = world.daemon.reporter.status.last_round.warnings[0]
    assert warning == f"{what} is paused until you run `scaler resume`: incident 7"
    assert [server.cause for server in world.daemon.reporter.status.last_round.unused] == ["paused"] * servers
    world.store.current_controls = Controls(resumed_at=world.clock.now())
    world.run(600)
    assert (world.slurm.jobs, world.cloud.all_servers) == ({}, {})


def test_an_observer_changes_nothing_and_says_each_thing_once(caplog):
    caplog.set_level(logging.INFO, "slurm_scaler")
    world = World(settings(), minimum=1)
    world.daemon = Daemon(world.settings, world.slurm, world.clouds, world.clock, world.store, "master", observing=True)
    world.clock.sleep(100)
    world.slurm.submit(nodes(3), 10)
    before = (world.slurm.nodes(), dict(world.cloud.instances), world.cloud.state)
    world.run(1000)
    assert (world.slurm.nodes(), world.cloud.instances, world.cloud.state, list(world.cloud.workloads)) == (*before, [])
    proposal = (
        "would resize the scaling group from 1 to 3 servers: 2 more nodes needed for 1 waiting job: 1 (Resources)"
    )
    assert caplog.messages.count(proposal) == 1


def test_a_jar_that_someone_starts_later_makes_the_daemon_stand_by():
    world = World(settings())
    world.daemon = Daemon(
        world.settings, world.slurm, world.clouds, world.clock, world.store, "master", lambda: "the jar"
    )
    world.slurm.submit(ONE_NODE, 10)
    world.run(100)
    assert world.cloud.state.desired == 0
    assert limit(world) == "this scaler is standing by, because the jar manages this cluster; stop one of them"


def test_a_clock_that_jumps_removes_no_booting_server():
    world = World(settings())
    world.machines.boot_seconds = 300
    job = world.slurm.submit(ONE_NODE, 9999)
    world.run(100)
    [server] = world.cloud.all_servers
    world.clock.error, world.daemon = 3600, world.new_daemon()
    world.run(400)
    assert instance_of(world, *job.shares) == server


def test_the_status_names_the_maximum_as_the_limit():
    world = World(settings())
    for _job in range(1000):
        world.slurm.submit(ONE_NODE, 9999)
    world.run(1)
    assert limit(world) == "the scaling group's maximum of 8 cloud nodes, while the queue could use 1000"
    samples = {
        s.name: s.value for family in StatusCollector(world.daemon.reporter.status).collect() for s in family.samples
    }
    assert (samples["scaler_nodes_needed"], samples["scaler_errors"]) == (1000, 0)


def test_a_submission_is_acted_on_at_once_though_rounds_are_rare(monkeypatch):
    world = World(settings())
    reads = spy(monkeypatch, world, world.cloud, "group")
    calls = spy(monkeypatch, world, world.cloud, "set_desired")
    world.clock.call_later(610.3, lambda: world.slurm.submit(ONE_NODE, 10))
    world.run(620)
    assert raises(calls)[0] - 610.3 <= 1.2
    assert sum(at < 600 for (at,) in reads) <= 22


@pytest.mark.parametrize("switches", [Switches(), Switches(update_refused_while_scaling=False)])
def test_a_burst_of_submissions_takes_two_calls_at_most(monkeypatch, switches):
    world = World(settings(), maximum=100, switches=switches)
    world.run(100)
    calls = spy(monkeypatch, world, world.cloud, "set_desired")
    for number in range(100):
        world.clock.call_later(3 + number * 0.05, lambda: world.slurm.submit(ONE_NODE, 9999))
    world.run(100)
    assert (len(calls) <= 2, world.cloud.state.desired) == (True, 100)


def test_a_busy_queue_stays_within_the_clouds_rate_limit(monkeypatch):
    world = with_idle_nodes(7, scaling={"list_instance_limit": 3}, daemon={"round_period": 0.2})
    pages = spy(monkeypatch, world, world.cloud, "instance_page")
    for number in range(200):
        world.clock.call_later(number * 1.5, lambda: world.slurm.submit(nodes(4), 20))
    world.run(300)
    assert 100 < len(pages) <= 200


def test_a_slow_slurm_is_asked_less(monkeypatch):
    world, busy = World(settings(daemon={"round_period": 1})), []

    def slowly(real, seconds):
        def call(*arguments):
            busy.append(seconds)
            world.clock.sleep(seconds)
            return real(*arguments)

        return call

    monkeypatch.setattr(world.slurm, "read", slowly(world.slurm.read, 10))
    monkeypatch.setattr(world.slurm, "poll", slowly(world.slurm.poll, 2))
    world.slurm.submit(ONE_NODE, 9999)
    world.run(3000)
    assert sum(busy) / world.clock.monotonic() < 0.25
