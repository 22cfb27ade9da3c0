import os
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_scaler.demand.estimate import estimate
from slurm_scaler.demand.supply import Supply
from slurm_scaler.errors import SlurmError
from slurm_scaler.planning import marks
from slurm_scaler.slurm import conf_file, gres, parse_jobs, parse_nodes
from slurm_scaler.slurm.commands import SlurmCommands
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import MemoryDefault, Request, Shape
from tests.unit.daemon.support import RecordedSlurm

SHAPE = Shape(4, 12600, features=frozenset(["burst"]))


@pytest.fixture(params=["22.05", "24.11", "26.05"])
def slurm(request):
    return RecordedSlurm(request.param)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", Request(max_nodes=1)),
        ("tasks", Request(tasks=16)),
        ("tasks on one node", Request(tasks=8, max_nodes=1, memory_per_node=100)),
        ("wide tasks", Request(tasks=5, cpus_per_task=3, min_cpus_per_node=3, memory_per_node=100)),
        ("nodes", Request(tasks=3, min_nodes=3, max_nodes=3)),
        ("node range", Request(tasks=2, min_nodes=2, max_nodes=4)),
        ("memory per node", Request(tasks=6, memory_per_node=1024)),
        ("memory per cpu", Request(tasks=4, memory_per_cpu=6000)),
        ("exclusive", Request(max_nodes=1, exclusive=True, memory_per_node=100)),
        ("partition default", Request(tasks=3, memory_per_cpu=500)),
        ("constraint", Request(max_nodes=1, constraint="burst|big")),
        ("tied", Request(max_nodes=1, required_nodes=frozenset(["spare-1"]))),
        ("excluding", Request(max_nodes=1, excluded_nodes=frozenset(["spare-1", "spare-2"]))),
        ("awkward text", Request(tasks=8, memory_per_node=100)),
    ],
)
def test_requests(slurm, name, expected):
    if slurm.version == "26.05" and expected.max_nodes is None:  # its sbatch allows a job a node for each task
        expected = expected._replace(max_nodes=expected.tasks)
    assert slurm.waiting(name).request == expected


def test_counts_that_squeue_prints_with_a_k(slurm):
    cpus, least, cores = (slurm.waiting(name).request for name in ("1024 cpus", "1536 cpus", "1024 cores"))
    assert (cpus.cpus_per_task, cpus.min_cpus_per_node) == (1024, 1024)
    assert (least.min_cpus_per_node, least.memory_per_node, least.tmp_disk) == (1536, 1536, 1536)
    assert (cores.tasks, cores.sockets_per_node, cores.cores_per_socket) == (2048, 2, 1024)
    assert not slurm.read().unreadable


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("plain", 1),
        ("tasks", 4),
        ("tasks on one node", 0),
        ("nodes", 3),
        ("node range", 2),
        ("memory per node", 2),
        ("memory per cpu", 2),
        ("tasks per node", 4),
        ("exclusive", 1),
        ("exclusive tasks", 2),
        ("exclusive user", 2),
        ("overcommit", 1),
        ("array", 1),
        ("long array", 8),
        ("several partitions", 1),
        ("partition default", 0),
        ("held", 0),
        ("dependent", 0),
        ("deferred", 0),
        ("constraint", 1),
        ("tied", 0),
        ("awkward text", 2),
        ("tasks per socket", 4),
    ],
)
def test_nodes_bought_for_each_recorded_job(slurm, name, nodes):
    cluster = replace(slurm.read(), waiting=[slurm.waiting(name)])
    assert estimate(cluster, [Supply("burst", SHAPE)], 0, slurm.now).nodes_needed == nodes


@pytest.mark.parametrize(("name", "why"), [("over the node limit", "at most 3 nodes"), ("over the time limit", "ime")])
def test_partition_limits_buy_nothing(slurm, name, why):
    cluster = replace(slurm.read(), waiting=[slurm.waiting(name)])
    [verdict] = estimate(cluster, [Supply("limited", SHAPE)], 0, slurm.now).verdicts
    assert not verdict.counts
    assert why in verdict.reason


def test_a_job_counts_if_its_least_time_is_within_the_partitions(slurm):
    cluster = replace(slurm.read(), waiting=[slurm.waiting("shorter time")])
    assert estimate(cluster, [Supply("limited", SHAPE)], 0, slurm.now).nodes_needed == 1


@pytest.mark.parametrize("name", ["no multithreading", "task per core"])
def test_a_task_that_wants_a_core_takes_both_threads(slurm, name):
    cluster = replace(slurm.read(), waiting=[slurm.waiting(name)])
    assert estimate(cluster, [Supply("burst", replace(SHAPE, cpus_per_core=2))], 0, slurm.now).nodes_needed == 2


def test_the_components_of_a_heterogeneous_job_get_a_node_each(slurm):
    cluster = slurm.read()
    components = [job for job in cluster.waiting if job.heterogeneous_id == slurm.job_ids["heterogeneous"]]
    assert estimate(replace(cluster, waiting=components), [Supply("burst", SHAPE)], 0, slurm.now).nodes_needed == 2


@pytest.mark.parametrize(
    ("name", "nodes", "why"),
    [
        ("licences", 2, "licence solver"),
        ("user's nodes", 2, "the node limit of user u1 in account team (2)"),
        ("account's cpus", 3, "the cpu limit of account dept (12)"),
        ("qos jobs", 1, "in QOS small (1)"),
        ("qos size", 0, ""),
        ("spent minutes", 0, "the cpu limit of QOS spent (0 minutes) is used up"),
        ("no gpus", 0, "the gres/gpu limit of QOS nogpus (0)"),
        ("typed gpu limit", 1, "the gres/gpu:a100 limit of user"),
        ("memory limit", 2, "the memory limit of QOS lean (25600 MiB)"),
    ],
)
def test_limits_bound_what_is_bought(slurm, name, nodes, why):
    cluster = replace(slurm.read(), waiting=[replace(slurm.waiting(name), reason="Resources")])
    shape = replace(SHAPE, gres=gres.parse("gpu:a100:1"))
    [verdict] = estimate(cluster, [Supply("burst", shape)], 0, slurm.now).verdicts
    assert (verdict.new_nodes, why in verdict.reason) == (nodes, True)


@pytest.mark.parametrize(
    ("name", "on_one_gpu", "on_two_a100s", "on_eight"),
    [
        ("a gpu", 1, 1, 1),
        ("typed gpus", 0, 1, 0),
        ("no gpu", 1, 1, 1),
        ("gpus", 4, 2, 1),
        ("gpus for tasks", 2, 1, 1),
        ("gpus on nodes", 2, 2, 2),
        ("gpu per task", 5, 3, 1),
        ("cpus per gpu", 2, 1, 1),
        ("memory per gpu", 0, 1, 1),
    ],
)
def test_gpu_jobs(slurm, name, on_one_gpu, on_two_a100s, on_eight):
    cluster = replace(slurm.read(), waiting=[slurm.waiting(name)])
    shapes = [Shape(8, 16000, gres=gres.parse(gpus)) for gpus in ("gpu:1", "gpu:a100:2", "gpu:v100:8")]
    needed = [estimate(cluster, [Supply("burst", shape)], 0, slurm.now).nodes_needed for shape in shapes]
    assert needed == [on_one_gpu, on_two_a100s, on_eight]


def test_cpus_and_memory_for_each_gpu(slurm):
    by_job, by_node = slurm.waiting("cpus per gpu").request, slurm.waiting("memory per gpu").request
    assert (by_job.gres_per_job, by_job.cpus_per_gpu, by_job.memory_per_gpu) == ((Gres("gpu", count=2),), 3, 3072)
    assert (by_node.gres_per_node, by_node.cpus_per_gpu, by_node.memory_per_gpu) == (by_job.gres_per_job, 3, 2048)
    assert slurm.nodes()["gpu-1"].shape.gres == (Gres("gpu", "a100", 2),)


@pytest.mark.parametrize(
    ("printed", "meant"),
    [
        ("gpu:a100:2(S:0,1),mps:2K", "gpu:a100:2,mps:2048"),
        ("gpu:(null):1(IDX:0),shard:(null):0(0/8,0/8)", "gpu:1"),
        ("gpu:3090:4,bw:lustre:no_consume:4", "bw:lustre:no_consume:4,gpu:3090:4"),
    ],
)
def test_a_nodes_gres(printed, meant):
    assert gres.to_text(gres.parse(printed)) == meant


def test_gres_is_used_up_across_types_unless_it_is_shared():
    left = gres.subtract(gres.parse("gpu:a:2,gpu:b:2,bw:no_consume:4"), gres.parse("gpu:3,bw:4"))
    assert gres.to_text(left) == "bw:no_consume:4,gpu:a:0,gpu:b:1"
    assert gres.to_text(gres.common(map(gres.parse, ["gpu:a:2,mps:9", "gpu:b:4"]))) == "gpu:2"


def test_a_poll_sees_the_jobs_that_could_start(slurm):
    seen = slurm.poll(with_nodes=True).jobs
    assert [slurm.job_ids[name] in seen for name in ("plain", "array", "held", "dependent")] == [
        True,
        True,
        False,
        False,
    ]


def test_arrays(slurm):
    array = slurm.waiting("array")
    assert (array.copies, array.throttle) == (10, 3)
    assert slurm.waiting("long array").copies == 30


def test_a_suspended_job_occupies_a_node_that_looks_idle(slurm):
    cluster = slurm.read()
    [job] = [job for job in cluster.placed if job.id == slurm.job_ids["suspended"]]
    [name] = job.nodes
    assert (job.state, cluster.nodes[name].cpus_used) == ("SUSPENDED", 0)
    assert name in cluster.occupied


def test_a_job_that_has_ended_is_listed_with_its_nodes_and_holds_none(slurm):
    cluster = slurm.read()
    [job] = cluster.ended  # the one that was cancelled while it waited is left out
    [running] = [placed for placed in cluster.placed if placed.id == slurm.job_ids["running"]]
    assert (job.id, job.nodes) == (slurm.job_ids["completed"], running.nodes)
    assert slurm.now - 600 < job.ended_at <= slurm.now
    assert job.id not in {placed.id for placed in cluster.placed}


def test_nodes_with_awkward_text(slurm):
    nodes = slurm.nodes()
    first, second = (nodes[name] for name in sorted(nodes) if name.startswith("node-"))
    assert len(nodes) == 16
    assert (first.shape, first.cpus_used, first.memory_used) == (replace(SHAPE, memory=15800, sockets=4), 3, 1024)
    assert (first.reason, first.comment) == ("fan=bad, see [ticket] 7", "State=DOWN\nNodeName=x")
    assert (first.up, first.dynamic, first.drained) == (True, True, True)
    assert marks.labelled_instance(first) == "i-1"
    assert (marks.reason_on(first), marks.reason_on(second)) == (None, (marks.NodeReason.IDLE, "i-2"))
    assert slurm.now - 600 < first.started_at <= slurm.now
    assert nodes["big"].shape == Shape(64, 126000, 2, frozenset(["burst", "big"]))
    assert not nodes["big"].up
    assert not nodes["master"].dynamic


def test_settings_partitions_and_reservations(slurm):
    cluster = slurm.read()
    assert cluster.config.version == tuple(map(int, slurm.version.split(".")))
    assert (cluster.config.max_node_count, cluster.config.allocates_memory) == (32, True)
    limited = cluster.partitions["limited"]
    assert (limited.max_nodes, limited.max_time, limited.default_memory) == (3, 3600, MemoryDefault(per_cpu=500))
    assert [(item.name, item.active) for item in cluster.reservations] == [("next week", False)]
    assert cluster.reserved == {"master"}


def test_a_job_is_looked_up_once(slurm):
    slurm.read()
    first = len(slurm.commands)
    slurm.read()
    assert any("job" in command for command in slurm.commands[:first])
    assert not any("job" in command for command in slurm.commands[first:])


@pytest.mark.parametrize("command", ["--Format", "show partitions", "show reservations", "show config"])
@pytest.mark.parametrize("damage", [lambda output: output[:70], lambda output: "Something went wrong\n"])
def test_damaged_output_is_an_error_not_an_empty_answer(slurm, command, damage):
    [key] = [key for key in slurm.outputs if command in key]
    slurm.outputs[key] = damage(slurm.outputs[key])
    with pytest.raises(SlurmError, match="cannot parse"):
        slurm.read()


def test_the_callers_environment_does_not_reach_slurm(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text('#!/bin/sh\necho "$SQUEUE_STATES|$SLURM_TIME_FORMAT|$SLURM_CONF"')
    os.chmod(tmp_path / "squeue", 0o755)
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    assert SlurmCommands(str(tmp_path), "/x.conf").run("squeue") == "|%s|/x.conf\n"
    with pytest.raises(SlurmError, match=r"set slurm\.bin-dir"):
        SlurmCommands(str(tmp_path)).run("scontrol")


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20), st.integers(1, 5)), min_size=1), st.integers(0, 9))
def test_array_sizes(ranges, throttle):
    expression = ",".join(f"{first}-{first + (count - 1) * step}:{step}" for first, count, step in ranges)
    expected = sum(count for _first, count, _step in ranges)
    assert parse_jobs.array_size(f"{expression}%{throttle}" if throttle else expression) == (expected, throttle or None)


@given(st.text())
def test_no_node_comment_changes_the_other_fields(comment):
    plain = RecordedSlurm("24.11").outputs["scontrol --all --future --details --oneliner show nodes"].splitlines()[0]
    [before] = parse_nodes.nodes(plain).values()
    [after] = parse_nodes.nodes(f"{plain} Comment={comment} State=DOWN CPUAlloc=9\n").values()
    assert replace(after, comment="") == before


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("PartitionName=dyn Nodes=ALL", ()),
        ("nodeset=ns feature=f1\npartitionname=dyn nodes=a[1-2],ns # b", ("f1",)),
        ('NodeSet=ns Feature="f1"\nPartitionName=dyn \\\n  Nodes=ns', ("f1",)),
        ("PartitionName=DEFAULT Nodes=ALL\nPartitionName=dyn Default=YES", ()),
        ("NodeSet=a Feature=f1\nNodeSet=b Feature=f2\nPartitionName=dyn Nodes=b,a", ("f2", "f1")),
        ("Include lab.d/*.conf", ("included",)),
        ("include %c.d/p.conf", ("included",)),
        ("NodeSet=ns Nodes=a[1-2]\nPartitionName=dyn Nodes=ns", None),
        ("#PartitionName=dyn Nodes=ALL\nPartitionName=other Nodes=ALL", None),
    ],
)
def test_which_nodes_a_partition_takes_in(tmp_path, lines, expected):
    (tmp_path / "lab.d").mkdir()
    (tmp_path / "lab.d" / "p.conf").write_text("NodeSet=x Feature=included\nPartitionName=dyn Nodes=x\n")
    (tmp_path / "slurm.conf").write_text(lines)
    assert conf_file.partition_features(tmp_path / "slurm.conf", "lab", "dyn") == expected


def test_a_flood_of_warnings_neither_blocks_a_command_nor_passes_for_its_answer():
    answered = threading.Event()
    assert SlurmCommands().run("sh", "-c", "head -c 200000 /dev/zero >&2; echo ok", answered=answered) == "ok\n"
    assert not answered.is_set()
