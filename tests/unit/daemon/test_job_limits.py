"""Jobs that real Slurm starts although a limit seems to be in their way."""

from dataclasses import replace

import pytest

from slurm_scaler.demand.estimate import estimate
from slurm_scaler.demand.supply import Supply
from slurm_scaler.slurm.limits import Association, Holder, Limits, Measure, Qos, Quota, Scope
from slurm_scaler.slurm.model import Cluster, Config, Node, Partition, PlacedJob, Request, Shape, WaitingJob

NOW, SHAPE, USER = 10_000, Shape(4, 15800), Holder("1000", "team", "normal")
NO_NODES = "ReqNodeNotAvail, May be reserved for other job"
SMALL = Request(memory_per_node=100)


def job(request=SMALL, partitions=("burst",), reason=NO_NODES, waited=0, **fields):
    return WaitingJob("9", request, partitions, reason, **{"eligible_at": NOW - waited, "holder": USER, **fields})


def limits(**quotas_by_qos):
    all_qos = {name: Qos(quotas, {}) for name, quotas in quotas_by_qos.items()}
    return Limits({("team", "1000", ""): Association("", [])}, all_qos)


def node(name, partition, cpus_used=0):
    return Node(name, SHAPE, frozenset(["IDLE"]), frozenset([partition]), cpus_used=cpus_used, memory_used=cpus_used)


def needed(waiting, nodes=(), burst=Partition("burst"), **fields):  # noqa: B008
    partitions = {"burst": burst, "stable": Partition("stable", qos="of-stable")}
    cluster = Cluster(Config(), partitions, {each.name: each for each in nodes}, [waiting], **fields)
    return estimate(cluster, [Supply("burst", SHAPE, maximum=8)], 0, NOW).nodes_needed


@pytest.mark.parametrize("partitions", [("burst", "stable"), ("stable", "burst")])
@pytest.mark.parametrize(("limited", "count"), [("of-stable", 1), ("normal", 0)])
def test_a_job_overflows_from_a_partition_whose_limit_it_has_reached(partitions, limited, count):
    full = limits(**{limited: [Quota("user u1", Scope.USER, "job", 1, used=1)]})
    waiting = job(partitions=partitions, reason="QOSMaxJobsPerUserLimit")
    assert needed(waiting, [node("master", "stable")], limits=full) == count


@pytest.mark.parametrize(("waited", "count"), [(5, 0), (60, 1)])
def test_free_nodes_of_another_partition_count_only_until_slurm_has_passed_them_over(waited, count):
    assert needed(job(partitions=("burst", "stable"), waited=waited), [node("master", "stable")]) == count


@pytest.mark.parametrize("scope", [Scope.JOB, Scope.USER])
def test_a_job_passes_over_a_partly_used_node_to_stay_within_its_node_limit(scope):
    two_nodes = limits(normal=[Quota("QOS normal", scope, "node", 2)])
    assert needed(job(Request(tasks=8, memory_per_cpu=1000)), [node("n1", "burst", 2)], limits=two_nodes) == 2
    assert needed(job(Request(tasks=9, memory_per_cpu=1000)), [node("n1", "burst", 2)], limits=two_nodes) == 0


@pytest.mark.parametrize(("qos", "count"), [("normal", 1), ("another", 0)])
def test_a_node_that_a_limit_has_counted_already_is_not_counted_again(qos, count):
    two_nodes = limits(normal=[Quota("user u1", Scope.USER, "node", 2, used=1)])
    placed = [PlacedJob("1", "RUNNING", frozenset(["n1"]), holder=USER._replace(qos=qos), partition="burst")]
    wide = job(SMALL._replace(tasks=2, min_nodes=2, max_nodes=2))
    assert needed(wide, [node("n1", "burst", 1)], limits=two_nodes, placed=placed) == count


@pytest.mark.parametrize(
    ("waiting", "burst", "refusal", "count"),
    [
        (job(time_limit=7200), Partition("burst", max_time=3600), "PartitionTimeLimit", 1),
        (job(Request(3, min_nodes=3, max_nodes=3)), Partition("burst", max_nodes=2), "PartitionNodeLimit", 3),
    ],
)
def test_a_partitions_limit_that_slurm_has_let_a_job_pass_does_not_stop_it(waiting, burst, refusal, count):
    assert [needed(replace(waiting, reason=r), burst=burst) for r in (NO_NODES, refusal, "None")] == [count, 0, 0]


@pytest.mark.parametrize(
    ("quota", "gets_a_trial"),
    [
        (Quota("QOS normal", Scope.JOB, "cpu", 2), True),
        (Quota("QOS normal", Scope.JOB, "wall", 10, measure=Measure.AHEAD), True),
        (Quota("account team", Scope.GROUP, "cpu", 2), True),
        (Quota("account team", Scope.GROUP, "cpu", 8, used=8), False),
        (Quota("account team", Scope.GROUP, "cpu", 0), False),
        (Quota("account team", Scope.GROUP, "cpu", 5, used=5, measure=Measure.SPENT), False),
    ],
)
def test_a_job_that_a_limit_would_stop_for_ever_gets_a_trial_after_ten_minutes(quota, gets_a_trial):
    jobs = [job(SMALL._replace(cpus_per_task=4), time_limit=1800, waited=waited) for waited in (599, 600)]
    assert [needed(each, limits=limits(normal=[quota])) for each in jobs] == [0, gets_a_trial]


def test_a_new_array_counts_before_it_has_an_eligible_time():
    assert needed(job(Request(), eligible_at=None, array_id="9", copies=3)) == 3
