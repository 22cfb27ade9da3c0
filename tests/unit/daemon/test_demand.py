from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_scaler.demand import constraints
from slurm_scaler.demand.capacity import CapacityIndex, NodeCapacity
from slurm_scaler.demand.estimate import estimate
from slurm_scaler.demand.supply import Supply
from slurm_scaler.sim.clock import SimulatedClock
from slurm_scaler.sim.scheduler import SimulatedSlurm
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import (
    Cluster,
    Config,
    MemoryDefault,
    Node,
    Partition,
    PlacedJob,
    Request,
    Reservation,
    Shape,
    WaitingJob,
)

NOW = 10_000
SHAPE = Shape(4, 8000, features=frozenset(["burst"]))
PARTITIONS = {name: Partition(name) for name in ("burst", "stable")}


def job(partitions=("burst",), **fields):
    request = {"memory_per_cpu": 100, **{k: fields.pop(k) for k in list(fields) if k in Request.__annotations__}}
    return WaitingJob("0", Request(**request), partitions, **fields)


def node(name, partition="burst", state=(), shape=SHAPE, **fields):
    return Node(name, shape, frozenset(state), frozenset([partition]), **fields)


def demand(*jobs, nodes=(), wait=0, supply=None, extra_node=(), **cluster):
    waiting = [replace(item, id=str(number)) for number, item in enumerate(jobs, 1)]
    fields = {"config": Config(), "partitions": PARTITIONS, **cluster}
    view = Cluster(nodes={item.name: item for item in nodes}, waiting=waiting, **fields)
    return estimate(
        view, [Supply(**{"partition": "burst", "shape": SHAPE, **(supply or {})})], wait, NOW, extra_node=extra_node
    )


@pytest.mark.parametrize(
    ("jobs", "nodes"),
    [
        ([job()] * 9, 3),
        ([job(tasks=5, cpus_per_task=3)], 5),
        ([job(cpus_per_task=3)] * 3 + [job()] * 3, 3),
        ([job(tasks=3)] * 4, 3),
        ([job(tasks=3, max_nodes=1)] * 4, 4),
        ([job(tasks=3, min_nodes=3)] * 4, 3),
        ([job(tasks=8, tasks_per_node=2, min_cpus_per_node=2)], 4),
        ([job(memory_per_cpu=0, memory_per_node=5000)] * 3, 3),
        ([job(memory_per_cpu=3000, tasks=5)], 3),
        ([job(memory_per_cpu=0)] * 3, 3),
        ([job(), job(exclusive=True), job()], 2),
        ([job(min_cpus_per_node=3)] * 2, 2),
        ([job(owner="1"), job(owner="2"), job(), job(owner="1")], 3),
        ([job(array_id="1", copies=100)], 25),
        ([job(array_id="1", copies=100, throttle=6)], 2),
        ([job(partitions=("stable", "burst"))], 1),
    ],
)
def test_demand_is_packed(jobs, nodes):
    assert demand(*jobs).nodes_needed == nodes


@pytest.mark.parametrize(
    ("waiting", "why"),
    [
        (job(priority=0, reason="JobHeldUser"), "held"),
        (job(dependency="afterok:1(unfulfilled)", reason="None"), "dependency"),
        (job(eligible_at=NOW + 60, reason="None"), "deferred"),
        (job(reason="Licenses"), "would not help (Licenses)"),
        (job(reason="AssocGrpNodeLimit"), "would not help"),
        (job(reason="SomeReasonOfTheFuture"), "would not help"),
        (job(reason="ReqNodeNotAvail, Reserved for maintenance"), "would not help"),
        (job(reservation="course"), "reservation course"),
        (job(gres_per_node=(Gres("gpu"),)), "8000 MiB, no GRES"),
        (job(cpus_per_task=5), "does not fit on the cloud nodes (4 CPUs, 8000 MiB)"),
        (job(memory_per_cpu=0, memory_per_node=8001), "does not fit"),
        (job(tasks=9, min_nodes=2, max_nodes=2), "does not fit"),
        (job(constraint="avx512"), "features burst"),
        (job(required_nodes=frozenset(["hpc-1"])), "requires the nodes hpc-1"),
        (job(partitions=("stable",)), "adds nodes only to burst"),
        (job(tmp_disk=1024), "0 MiB of TmpDisk"),
        (job(sockets_per_node=2), "1 socket"),
        (job(eligible_at=None), "not eligible"),
        (job(reason="PartitionTimeLimit"), "would not help"),
        (job(tasks=9, min_nodes=9), "the scaling group allows only 8"),
    ],
)
def test_what_buys_nothing_says_why(waiting, why):
    result = demand(waiting, supply={"maximum": 8})
    assert (result.nodes_needed, result.verdicts[0].counts) == (0, False)
    assert why in result.verdicts[0].reason


def test_a_requeued_job_counts_through_its_two_minute_delay():
    assert demand(job(reason="BeginTime", eligible_at=NOW + 120, requeued=True)).nodes_needed == 1


def test_a_new_array_counts_before_slurm_has_made_it_eligible():
    array = job(array_id="1", copies=8, eligible_at=None)
    assert [demand(array, wait=wait).nodes_needed for wait in (0, 30)] == [2, 0]


@pytest.mark.parametrize(
    ("supply", "nodes"),
    [({}, 1), ({"booting": 1}, 0), ({"launchable": 0}, 0), ({"growth_stopped": True}, 0), ({"elastic": {"a", "b"}}, 0)],
)
def test_a_job_that_did_not_start_gets_one_more_node_if_one_can_be_had(supply, nodes):
    supply = {"elastic": {"a"}, **supply}
    idle, array = [node(name) for name in sorted(supply["elastic"])], job(array_id="1", copies=2)
    assert demand(array, nodes=idle, supply=supply).nodes_needed == 0
    more = demand(array, nodes=idle, supply=supply, extra_node={"1"})
    assert (more.nodes_needed, more.nodes_awaited) == (nodes, supply["elastic"])


def test_a_job_on_stable_nodes_gets_no_further_node():
    assert demand(job(), nodes=[node("a")], extra_node={"1"}).nodes_needed == 0


def test_the_lightest_free_node_is_used_first():
    nodes = [node("a", weight=100, cpus_used=1), node("b", weight=10), node("c", weight=50)]
    assert demand(job(), nodes=nodes).nodes_awaited == {"b"}


def test_narrow_jobs_take_the_first_nodes_to_arrive():
    wide, narrow = job(tasks=2, min_nodes=2, cpus_per_task=2), job(cpus_per_task=2)
    assert [verdict.new_nodes for verdict in demand(wide, narrow, narrow).verdicts] == [2, 1, 0]


@pytest.mark.parametrize(("running", "nodes"), [(1, 0), (2, 1)])
def test_a_full_node_has_room_while_its_partition_allows_another_job_on_each_cpu(running, nodes):
    placed = [PlacedJob(str(number), "RUNNING", frozenset("a")) for number in range(running)]
    partitions = {"burst": Partition("burst", rows=2, forces_sharing=True)}
    result = demand(job(cpus_per_task=4), nodes=[node("a", cpus_used=4)], partitions=partitions, placed=placed)
    assert result.nodes_needed == nodes


def test_a_heterogeneous_job_buys_nothing_while_one_component_cannot_start():
    parts = [job(heterogeneous_id="1"), job(heterogeneous_id="1", priority=0)]
    assert demand(*parts).nodes_needed == 0


@given(st.lists(st.integers(-1, 30), max_size=200), st.lists(st.tuples(st.integers(0, 200), st.integers(1, 30))))
def test_the_index_agrees_with_looking_at_every_node(memories, searches):
    capacities = [NodeCapacity(None, SHAPE, frozenset(), 1, memory) for memory in memories]
    search = CapacityIndex(capacities, 1, lambda each: each.memory)
    for start, amount in searches:
        expected = next(
            (index for index in range(start, len(capacities)) if capacities[index].memory >= amount), len(capacities)
        )
        assert search.next_with(start, amount) == expected
        if expected < len(capacities):
            capacities[expected].memory -= amount
        else:
            capacities.append(NodeCapacity(None, SHAPE, frozenset(), 1, 30 - amount))


@pytest.mark.parametrize(("waited", "nodes"), [(29, 0), (30, 1)])
def test_job_wait_time(waited, nodes):
    assert demand(job(eligible_at=NOW - waited), wait=30).nodes_needed == nodes


def test_free_and_booting_capacity_is_subtracted():
    result = demand(job(tasks=14), nodes=[node("a", cpus_used=2), node("b")], supply={"booting": 1})
    assert (result.nodes_needed, result.by_pool[""].booting, result.nodes_awaited) == (1, 1, {"a", "b"})


@pytest.mark.parametrize(
    "unusable",
    [
        node("a", state=["DOWN"]),
        node("a", state=["IDLE", "DRAIN"]),
        node("a", state=["FUTURE"]),
        node("a", state=["IDLE", "NOT_RESPONDING"]),
        node("a", partition="stable"),
        node("a", cpus_used=1, owner="1000"),
        node("a", memory_used=7950),
        node("reserved"),
        node("excluded"),
    ],
)
def test_nodes_that_cannot_take_the_job_are_no_capacity(unusable):
    reservations = [Reservation("r", frozenset(["reserved"]), active=True)]
    waiting = job(excluded_nodes=frozenset(["excluded"]))
    assert demand(waiting, nodes=[unusable], reservations=reservations).nodes_needed == 1


def test_a_job_in_several_partitions_takes_a_free_stable_node_first():
    both = job(partitions=("burst", "stable"), cpus_per_task=4)
    assert [verdict.new_nodes for verdict in demand(both, both, nodes=[node("s", "stable")]).verdicts] == [0, 1]


def test_a_job_in_several_partitions_gets_the_partitions_default_memory():
    partitions = {**PARTITIONS, "burst": Partition("burst", default_memory=MemoryDefault(per_cpu=1000))}
    jobs = [job(partitions=("burst", "stable"), memory_per_cpu=0)] * 4
    assert demand(*jobs, partitions=partitions).nodes_needed == 1


def test_stable_nodes_count_toward_a_job_larger_than_the_group():
    busy = [node(name, cpus_used=4) for name in "ab"]
    assert demand(job(tasks=10, min_nodes=10), nodes=busy, supply={"maximum": 8}).nodes_needed == 10


@pytest.mark.parametrize(
    ("reservation", "minutes", "nodes"),
    [
        (Reservation("r", frozenset("a"), False, NOW + 3600), 30, 0),
        (Reservation("r", frozenset("a"), False, NOW + 3600), 90, 1),
        (Reservation("r", frozenset("a"), False, NOW + 3600, whole_cluster=True), 90, 0),
        (Reservation("r", frozenset("a"), True, NOW - 1, whole_partition="burst"), 30, 0),
    ],
)
def test_a_job_that_would_run_into_a_reservation(reservation, minutes, nodes):
    assert demand(job(time_limit=minutes * 60), nodes=[node("a")], reservations=[reservation]).nodes_needed == nodes


@given(st.integers(1, 100_000), st.integers(1, 4))
def test_a_huge_array_is_counted_exactly(copies, cpus):
    assert demand(job(array_id="1", copies=copies, cpus_per_task=cpus)).nodes_needed == -(-copies // (4 // cpus))


def test_running_tasks_use_up_the_throttle():
    running = [PlacedJob(str(number), "RUNNING", frozenset(), "7") for number in range(2)]
    array = job(array_id="7", copies=50, throttle=3, exclusive=True)
    assert demand(array, placed=running).nodes_needed == 1


@pytest.mark.parametrize("allocates_cores", [True, False])
def test_a_job_gets_whole_cores_even_under_cr_cpu(allocates_cores):
    threaded = {"shape": replace(SHAPE, cpus_per_core=2)}
    assert demand(*[job()] * 4, supply=threaded, config=Config(allocates_cores=allocates_cores)).nodes_needed == 2


def test_a_node_must_have_the_memory_even_where_slurm_does_not_allocate_it():
    nodes = [node("small", shape=replace(SHAPE, memory=2000)), node("large")]
    wanting = job(memory_per_cpu=0, memory_per_node=4000)
    assert demand(wanting, nodes=nodes, config=Config(allocates_memory=False)).nodes_awaited == {"large"}


def test_memory_is_shared_where_slurm_does_not_allocate_it():
    assert demand(*[job(memory_per_cpu=0)] * 4, config=Config(allocates_memory=False)).nodes_needed == 1


@pytest.mark.parametrize(
    ("partition", "nodes"),
    [
        (Partition("burst", exclusive=True), 4),
        (Partition("burst", max_cpus_per_node=2), 2),
        (Partition("burst", schedules=False), 0),
    ],
)
def test_partition_settings(partition, nodes):
    assert demand(*[job()] * 4, partitions={"burst": partition}).nodes_needed == nodes


def test_idle_stable_nodes_saved_for_a_wide_job_are_no_capacity():
    stable = [node("a", "stable"), node("b", "stable", cpus_used=4)]
    wide = job(partitions=("stable",), tasks=2, min_nodes=2, reason="Resources", priority=9)
    assert demand(wide, job(partitions=("stable", "burst")), nodes=stable).nodes_needed == 1


def test_the_node_nearest_to_scale_in_is_used_last():
    nodes = [node("old", last_busy_at=1), node("recent", last_busy_at=9)]
    assert demand(job(), nodes=nodes, supply={"elastic": {"old", "recent"}}).nodes_awaited == {"recent"}


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("a&b", True),
        ("a,c", False),
        ("c|b", True),
        ("a|c&d", False),
        ("a|(c&d)", True),
        ("[c|a]&b", True),
        ("[(a&b)*2&a*1]", True),
        ("[a*1&c*1]", False),
    ],
)
def test_constraints(constraint, expected):
    assert constraints.satisfied(constraint, frozenset("ab")) is expected


@st.composite
def requests(draw):
    min_nodes = draw(st.integers(1, 3))
    memory = draw(st.sampled_from([{}, {"memory_per_node": 3000}, {"memory_per_cpu": 500}, {"memory_per_cpu": 2500}]))
    return Request(
        tasks=draw(st.integers(min_nodes, 12)),
        cpus_per_task=draw(st.integers(1, 5)),
        min_nodes=min_nodes,
        max_nodes=draw(st.sampled_from([None, min_nodes, min_nodes + 2])),
        exclusive=draw(st.booleans()),
        **memory,
    )


def starts_on(request, new_nodes, fragments=()):
    """Asks the simulated scheduler, which shares no code with the packer."""
    slurm = SimulatedSlurm(SimulatedClock(), {"burst": "burst"}, Config(max_node_count=100))
    slurm.records = {item.name: item for item in [*fragments, *(node(f"new-{n}") for n in range(new_nodes))]}
    return slurm.submit(request, 1).state == "RUNNING"


@given(requests(), st.lists(st.integers(0, 4), max_size=5))
def test_one_job_gets_exactly_enough_nodes(request, used):
    fragments = [node(f"n{n}", cpus_used=cpus, memory_used=cpus * 1000) for n, cpus in enumerate(used)]
    result = demand(WaitingJob("1", request, ("burst",)), nodes=fragments)
    if result.verdicts[0].counts:
        assert starts_on(request, result.nodes_needed, fragments)
        # First fit may spend a node of a job's limit on a small fragment, and so buy one more than the best choice.
        slack = 1 if request.max_nodes and fragments else 0
        assert result.nodes_needed <= slack or not starts_on(request, result.nodes_needed - 1 - slack, fragments)
    else:
        assert not starts_on(request, 20, fragments)


@given(st.lists(requests(), max_size=8))
def test_nodes_on_their_way_are_not_bought_again(queue):
    jobs = [WaitingJob("1", request, ("burst",)) for request in queue]
    bought = demand(*jobs).nodes_needed
    again = demand(*jobs, supply={"booting": bought})
    assert (again.nodes_needed, again.by_pool[""].booting) == (0, bought)
    assert bought <= sum(demand(item).nodes_needed for item in jobs)
