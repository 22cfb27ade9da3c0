"""The real loop under seeded faults, and proof that a careless loop would be caught."""

import pytest

from slurm_scaler.executor import Executor
from slurm_scaler.planning import brakes, growing, members, planner
from slurm_scaler.planning.actions import SetDesired
from slurm_scaler.planning.snapshot import Snapshot
from slurm_scaler.sim.histories import BrokenPromiseError, History


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_every_promise_holds(first):
    for seed in range(first, first + 20):
        History(seed).play()


def lower_without_pausing(situation, need, careful=growing.resize):
    group, staying = situation.group, len(situation.staying)
    if group.desired > staying - 1 >= group.minimum and not situation.cluster.waiting and not group.scaling:
        return [SetDesired("careless", situation.pool.name, group.desired, staying - 1)]
    return careful(situation, need)


CARELESS = {
    "no re-check after the drain": [(Executor, "_still_empty", lambda _self, targets: list(targets))],
    "an operator's drain is ignored": [(members, "drained_by_operator", lambda _node, _rules: False)],
    "every server is taken for gone": [(Snapshot, "is_gone", lambda _self, _server: True)],
    "shrinking by number, unprotected": [
        (growing, "resize", lower_without_pausing),
        (planner, "_protect", lambda _situation: ()),
    ],
    "a paused group is forgotten": [
        (brakes, "_PAUSE_MAY_LAND_SECONDS", -1),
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

    with pytest.raises(BrokenPromiseError):
        play_all()
