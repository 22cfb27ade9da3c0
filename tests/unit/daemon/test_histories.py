"""The real loop under seeded faults, and proof that a careless loop would be caught."""

import importlib
import sys

import pytest

from lab import released
from slurm_scaler.executor import Executor
from slurm_scaler.planning import growing, launches, members, planner
from slurm_scaler.planning.actions import SetDesired
from slurm_scaler.planning.snapshot import Snapshot
from tests.simulation.histories import History, InvariantError


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_every_invariant_holds(first):
    for seed in range(first, first + 20):
        History(seed).play()


@pytest.mark.parametrize("seed", [1740, 2122, 2594])
def test_a_job_that_lacked_nodes_for_another_cause_than_other_jobs_tries_again(seed):
    History(seed).play()


def test_a_job_that_slurm_forgets_after_a_jump_of_the_clock_restarts_no_idle_time():
    History(7424).play()


def lower_without_pausing(view, need, careful=growing.resize):
    group, remaining = view.group, len(view.remaining)
    if group.desired > remaining - 1 >= group.minimum and not view.cluster.waiting and not group.scaling:
        return [SetDesired("careless", view.pool.name, group.desired, remaining - 1)]
    return careful(view, need)


CARELESS = {
    "no re-check after the drain": [(Executor, "_still_empty", lambda _self, targets: list(targets))],
    "an operator's drain is ignored": [(members, "drained_by_operator", lambda _node, _rules: False)],
    "every server is taken for gone": [(Snapshot, "is_gone", lambda _self, _server: True)],
    "shrinking by number, unprotected": [
        (growing, "resize", lower_without_pausing),
        (planner, "_protect", lambda _situation: ()),
    ],
    "a paused group is forgotten": [
        (launches, "_PAUSE_MAY_LAND_SECONDS", -1),
        (growing, "_finish_cancelling", lambda _situation: []),
    ],
}


@pytest.mark.parametrize("fault", CARELESS)
def test_a_careless_scaler_is_caught(fault, monkeypatch):
    for target, name, replacement in CARELESS[fault]:
        monkeypatch.setattr(target, name, replacement)

    def play_all():
        for seed in range(300):
            History(seed).play()

    with pytest.raises(InvariantError):
        play_all()


@pytest.fixture
def released_history(tmp_path, monkeypatch):
    """A history that is played by the released daemon, among today's simulated services."""
    released.unpack(tmp_path / "released_scaler", "roles/scaler/files/daemon/src/slurm_scaler")
    monkeypatch.syspath_prepend(tmp_path)
    for shared in ("errors", "cloud.connection"):  # so that it catches what the services raise
        sys.modules[f"released_scaler.{shared}"] = sys.modules[f"slurm_scaler.{shared}"]
    daemon, state = (importlib.import_module(f"released_scaler.{name}") for name in ("daemon", "state"))

    class ReleasedHistory(History):
        def new_daemon(self, slurm, clouds):
            self.store = getattr(self, "store", None) or state.VolatileStore()
            slurm.glance = slurm.poll  # its name for that call
            return daemon.Daemon(self.world.settings, slurm, clouds, self.world.clock, self.store, "master")

        def _is_unproven(self, cloud):
            return False  # it takes every group for its own

        def alerted_servers(self, daemon):
            """It has no such alert, and is let off that, so that only servers which nobody holds can catch it."""
            return {pool: {name for name, _ in self.world.machines.running.values()} for pool in self.world.clouds}

    yield ReleasedHistory
    for name in [name for name in sys.modules if name.startswith("released_scaler")]:
        del sys.modules[name]


def test_the_released_planner_is_caught_with_servers_that_go_unused(released_history):
    def violations():
        for seed in range(300):
            try:
                released_history(seed).play()
            except InvariantError as error:
                yield str(error)

    assert any("went unused for too long" in violation for violation in violations())
