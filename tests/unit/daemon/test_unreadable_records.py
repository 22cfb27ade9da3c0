"""Real output with one record damaged, which must stop only itself."""

import re

import pytest

from slurm_scaler.demand.estimate import estimate
from slurm_scaler.demand.supply import Supply
from slurm_scaler.errors import SlurmError
from slurm_scaler.slurm.model import Shape
from slurm_scaler.slurm.parse_jobs import SEPARATOR
from tests.unit.daemon.support import RecordedSlurm


@pytest.fixture(params=["22.05", "24.11", "26.05"])
def slurm(request):
    return RecordedSlurm(request.param)


def change(slurm, command, pattern, replacement):
    [key] = [key for key in slurm.outputs if command in key]
    slurm.outputs[key], changes = re.subn(pattern, replacement, slurm.outputs[key], count=1, flags=re.MULTILINE)
    assert changes


def change_job(slurm, name, column, value):
    [key] = [key for key in slurm.outputs if "--Format" in key]
    before = key.rpartition(" ")[2].split(",").index(f"{column}:{SEPARATOR}") - 1
    field = f"[^{SEPARATOR}]*"
    change(
        slurm,
        "--Format",
        f"^({slurm.job_ids[name]}{SEPARATOR}(?:{field}{SEPARATOR}){{{before}}}){field}",
        rf"\g<1>{value}",
    )
    return slurm.job_ids[name]


def named(cluster):
    return [(record.what, record.may_hold_nodes) for record in cluster.unreadable]


def verdict_on(slurm, job):
    verdicts = estimate(slurm.read(), [Supply("burst", Shape(4, 12600))], 0, slurm.now).verdicts
    return next(verdict for verdict in verdicts if verdict.job.partition("_")[0] == job)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("MinCpus", "many"),
        ("MinMemory", "1X"),
        ("NumTasks", ""),
        ("PriorityLong", "high"),
        ("ArrayTaskID", "1-"),
        ("SCT", "1"),
        ("ReqNodes", "a[1-"),
        ("Licenses", "solver:x"),
        ("tres-alloc", "cpu=x,node=y"),
        ("Feature", f"a{SEPARATOR}b"),
    ],
)
def test_a_waiting_job_counts_for_nothing_and_is_named(slurm, column, value):
    waiting = len(slurm.read().waiting)
    job = change_job(slurm, "plain", column, value)
    cluster = slurm.read()
    assert (named(cluster), len(cluster.waiting)) == ([(f"job {job}", False)], waiting)
    assert verdict_on(slurm, job)[1:3] == (False, 0)
    assert "cannot be parsed" in verdict_on(slurm, job).reason
    assert verdict_on(slurm, slurm.job_ids["nodes"]).counts


@pytest.mark.parametrize(("name", "may_hold_nodes"), [("running", True), ("completed", False)])
def test_a_job_whose_nodes_cannot_be_told(slurm, name, may_hold_nodes):
    job = change_job(slurm, name, "NodeList", "node-[1-")
    assert named(slurm.read()) == [(f"job {job}", may_hold_nodes)]


def test_a_line_that_is_no_job_may_hold_nodes(slurm):
    change(slurm, "--Format", "^", f"what{SEPARATOR}\n")
    assert named(slurm.read()) == [("a line of squeue", True)]


def test_a_running_job_holds_its_nodes_whatever_its_other_fields_say(slurm):
    job = change_job(slurm, "running", "MinCpus", f"1{SEPARATOR}2")
    assert [len(placed.nodes) for placed in slurm.read().placed if placed.id == job] == [1]


@pytest.mark.parametrize(
    ("state", "holds", "ended"),
    [
        ("COMPLETING", True, False),
        ("STAGE_OUT", True, False),
        ("SOME_STATE_OF_THE_FUTURE", True, False),
        ("FAILED", False, True),
        ("TIMEOUT", False, True),
        ("NODE_FAIL", False, False),
        ("BOOT_FAIL", False, False),
    ],
)
def test_which_states_hold_nodes(slurm, state, holds, ended):
    job = change_job(slurm, "completed", "State", state)
    cluster = slurm.read()
    assert (job in {each.id for each in cluster.placed}, job in {each.id for each in cluster.ended}) == (holds, ended)


def test_a_partition_is_not_taken_for_absent(slurm):
    change(slurm, "show partitions", r"(PartitionName=limited .*?)MaxNodes=3", r"\1MaxNodes=some")
    cluster = slurm.read()
    assert named(cluster) == [("partition limited", False)]
    assert (cluster.partitions["limited"].schedules, cluster.partitions["burst"].schedules) == (False, True)


@pytest.mark.parametrize(
    ("pattern", "replacement", "reserved"),
    [("Nodes=master", "Nodes=a[", set()), (" Nodes=master", "", set()), (r"StartTime=\d+", "StartTime=x", {"master"})],
)
def test_a_reservation_keeps_its_nodes_or_may_keep_any(slurm, pattern, replacement, reserved):
    change(slurm, "show reservations", pattern, replacement)
    cluster = slurm.read()
    assert (named(cluster), cluster.reserved) == ([("reservation next week", not reserved)], reserved)


def test_a_limit_is_left_out_and_the_others_hold(slurm):
    change(slurm, "assoc_mgr", r"mem=25600\(0\)", "mem=lots(0)")
    assert named(slurm.read()) == [("GrpTRES of QOS lean", False)]
    assert "the cpu limit of account dept" in verdict_on(slurm, slurm.job_ids["memory limit"]).reason
    assert not verdict_on(slurm, slurm.job_ids["spent minutes"]).counts


def test_a_licence_stops_the_jobs_that_need_it(slurm):
    change(slurm, "show licenses", "Free=2", "Free=?")
    assert named(slurm.read()) == [("licence solver", False)]
    assert not verdict_on(slurm, slurm.job_ids["licences"]).counts


@pytest.mark.parametrize("spelling", ["solver:2", "solver*2", "solver=2"])
def test_every_spelling_of_a_licence_count(slurm, spelling):
    change_job(slurm, "plain", "Licenses", spelling)
    assert slurm.waiting("plain").licences == (("solver", 2),)


@pytest.mark.parametrize(
    ("word", "expected"), [("job", []), ("assoc_mgr", ["the accounting limits"]), ("licenses", ["the licences"])]
)
def test_a_failed_look_at_details_does_not_fail_the_read(slurm, monkeypatch, word, expected):
    answer = slurm.run

    def run(*command, **options):
        if word in command:
            raise SlurmError("Socket timed out on send/recv operation")
        return answer(*command, **options)

    monkeypatch.setattr(slurm, "run", run)
    assert [record.what for record in slurm.read().unreadable] == expected
    assert verdict_on(slurm, slurm.job_ids["nodes"]).counts
