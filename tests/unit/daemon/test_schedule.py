"""Which of the needed actions a round carries out."""

from slurm_scaler.cloud.model import Fleet, Group
from slurm_scaler.planning.actions import Removal, Remove, SetDesired
from slurm_scaler.planning.rules import Rules
from slurm_scaler.planning.schedule import Schedule
from slurm_scaler.planning.snapshot import Snapshot
from slurm_scaler.slurm.model import Cluster, Config

GROW = SetDesired("a job waits", "a", 1, 2)
REMOVE, REMOVE_ELSEWHERE = (Remove.of(pool, Removal("i-1", "n1", "n1", "idle")) for pool in "ab")


def split(schedule, *needed, scaling=False):
    fleets = {pool: Fleet(Group(pool, 0, 8, 1, scaling=scaling)) for pool in "ab"}
    return schedule.split(needed, Snapshot(0, "master", Cluster(Config(), {}, {}), fleets, {}), Rules(()))


def test_a_resize_comes_before_a_removal_in_the_same_group():
    assert split(Schedule(), GROW, REMOVE, REMOVE_ELSEWHERE)[:2] == ((GROW, REMOVE_ELSEWHERE), (REMOVE,))


def test_a_resize_that_failed_lets_the_removal_go_first_once():
    schedule = Schedule()
    schedule.note_failure(GROW, group_is_busy=False)
    assert split(schedule, GROW)[0] == (GROW,)
    due, deferred, schedule = split(schedule, GROW, REMOVE)
    assert (due, deferred, split(schedule, GROW, REMOVE)[0]) == ((REMOVE,), (GROW,), (GROW,))


def test_what_a_busy_group_refused_waits_for_the_end_of_its_activity():
    schedule = Schedule()
    schedule.note_failure(GROW, group_is_busy=True)
    due, deferred, schedule = split(schedule, GROW, scaling=True)
    assert (due, deferred, split(schedule, GROW)[0]) == ((), (GROW,), (GROW,))
