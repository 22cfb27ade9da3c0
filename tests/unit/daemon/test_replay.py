import json
import math
import random
import re
import sys

import pytest

from slurm_scaler import cli, config_file
from slurm_scaler.replay import backlog
from slurm_scaler.replay.jobs import PastJob
from slurm_scaler.replay.player import Player
from slurm_scaler.replay.simulation import Conditions
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import Request
from tests.unit.daemon.support import spy

CLASSIC = "user:\n  ak:\n  sk:\nslurm:\n  stable-nodes: hpc-[1-4]\n  variable-partition: dyn1\n  cpu: 4\n"
POOLS = """
slurm: {variable-partition: burst}
pools:
  cpu: {cpu: 4, price: 1}
  gpu: {cpu: 8, gres: "gpu:1", price: 10, partition: gpu, scale-in-time: 60}
"""
HOUR = 3600


def swf(*jobs):
    """Of each job: when it arrives, how long it runs, and its CPUs."""
    return "".join(f"1 {at} -1 {seconds} {cpus}{' -1' * 13}\n" for at, seconds, cpus in jobs)


@pytest.fixture
def scaler(tmp_path, capsys):
    def run(history, options="", config=CLASSIC):
        (tmp_path / "trace").write_text(history)
        (tmp_path / "config").write_text(config)
        status = cli.main(["replay", str(tmp_path / "trace"), "--config", str(tmp_path / "config"), *options.split()])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def replay(scaler):
    return lambda history, options="", config=CLASSIC: json.loads(scaler(history, options + " --json", config)[1])


def test_a_longer_idle_time_costs_more_and_spares_the_second_boot(replay):
    short, long = replay(swf((0, HOUR, 8), (HOUR + 690, HOUR, 8)), "--scale-in-time 60,900 --price 2")
    assert (short["launches"], long["launches"]) == (4, 2)
    assert [short["mean_wait_seconds"], long["mean_wait_seconds"]] == pytest.approx([90, 45], abs=1)
    assert short["node_hours"] * HOUR == pytest.approx(4 * (90 + HOUR + 60 + 20), abs=4 * 10)
    assert long["node_hours"] * HOUR == pytest.approx(2 * (690 + 2 * HOUR + 900 + 20), abs=2 * 10)
    assert (long["scale_in_time"], long["cost"]) == (900, 2 * long["node_hours"])


def test_there_is_no_maximum_and_no_stable_node_unless_options_give_them(replay):
    jobs = swf((0, 100, 1240), (0, 100, 4))
    assert replay(jobs)[0]["launches"] == 311
    [bounded] = replay(jobs, "--max-nodes 2")
    assert (bounded["jobs"], bounded["jobs_that_fit_nowhere"], bounded["launches"]) == (1, 1, 1)
    [queued] = replay(swf((0, 100, 4), (0, 100, 4)), "--max-nodes 0 --stable-nodes 1")
    assert (queued["node_hours"], queued["longest_wait_seconds"], queued["cost"]) == (0, 100, None)


def test_a_backlog_at_the_maximum_is_not_planned_again_for_each_job(monkeypatch):
    player = Player(config_file.parse(CLASSIC.encode(), offline=True), Conditions(90, max_nodes={"": 2}))
    rounds = spy(monkeypatch, player.simulation, player.daemon, "round")
    done = []
    player.progress = done.append
    outcome = player.play([PastJob(10 * n, 1000, Request(tasks=4, memory_per_cpu=1)) for n in range(200)])
    assert (outcome.launches, sum(done), max(done)) == (2, 200, 1)
    assert len(rounds) < 50


@pytest.mark.parametrize(
    ("config", "sizes", "longest"),
    [(CLASSIC, [1, 2, 3, 4, 7, 9], 600), (CLASSIC, [8], 3000), (CLASSIC, [5, 8, 11], 3000), (POOLS, [2, 4, 8], 600)],
    ids=["short jobs", "like jobs in backoff", "different jobs in backoff", "pools"],
)
def test_hiding_the_tail_of_a_backlog_changes_no_result(monkeypatch, config, sizes, longest):
    settings, rng = config_file.parse(config.encode(), offline=True), random.Random(1)
    requests = [Request(tasks=rng.choice(sizes), memory_per_cpu=1) for _job in range(30)]
    if settings.pools:
        requests.append(Request(gres_per_node=(Gres("gpu"),), memory_per_cpu=1))
        settings = config_file.parse(config.replace("partition: gpu, ", "").encode(), offline=True)
    history = [PastJob(0, rng.uniform(longest / 2, longest), request) for request in requests]

    def play():
        player = Player(settings, Conditions(90, max_nodes={**dict.fromkeys(settings.all_pools, 3), "gpu": 1}))
        lengths, plan_a_round = [], player.daemon.round
        player.daemon.round = lambda seen: lengths.append(len(seen.cluster.waiting)) or plan_a_round(seen)
        return player.play(history), max(lengths)

    outcome, longest_queue = play()
    monkeypatch.setattr(backlog, "_QUEUE_LISTED_IN_CLUSTER_SIZES", math.inf)
    assert play() == (outcome, len(history))
    assert longest_queue < len(history)


def test_a_job_may_ask_for_all_the_memory_that_the_config_gives_a_node(replay):
    history = "JobID|Submit|ElapsedRaw|AllocTRES\n1|0|60|cpu=1,mem=16G,node=1\n"
    [outcome] = replay(history, config=CLASSIC + "  memory: 16384\n")
    assert (outcome["jobs"], outcome["launches"]) == (1, 1)


def sacct(*sizes, partition="dyn1"):
    rows = (f"{number}|{partition}|0|600|{size}\n" for number, size in enumerate(sizes))
    return "JobID|Partition|Submit|ElapsedRaw|AllocTRES\n" + "".join(rows)


@pytest.mark.parametrize(
    ("size", "nodes"),
    [
        *((f"cpu={cpus},mem=31600M,node=2", 2) for cpus in range(2, 9)),
        ("cpu=10,mem=47400M,node=3", 3),
        ("cpu=5,mem=63200M,node=4", 4),
        ("cpu=7,mem=30000M,node=2", 2),  # --mem=15000
        ("cpu=5,mem=19750M,node=2", 2),  # --mem-per-cpu=3950
        ("cpu=5,gres/gpu=3,mem=31600M,node=2", 2),
        ("cpu=9,mem=46.29G,node=3", 3),  # sacct --units=G has rounded these up
        ("cpu=21,mem=92.58G,node=6", 6),
        ("cpu=8,mem=0.06T,node=4", 4),
        ("cpu=25,mem=0.11T,node=7", 7),
    ],
)
def test_a_job_needs_no_more_nodes_than_it_had_of_the_same_size(replay, size, nodes):
    config = CLASSIC + '  memory: 15800\n  gres: "gpu:2"\n'
    for options in ("", f"--max-nodes {nodes}"):
        [outcome] = replay(sacct(size), options, config)
        assert (outcome["jobs"], outcome["launches"]) == (1, nodes)


def test_jobs_that_had_whole_nodes_share_none_and_spread_over_smaller_ones(replay):
    size = "cpu=5,mem=31600M,node=2"
    assert replay(sacct(size, size, size), config=CLASSIC + "  memory: 15800\n")[0]["launches"] == 6
    assert replay(sacct(size), config=CLASSIC + "  memory: 13000\n")[0]["launches"] == 3


@pytest.mark.parametrize(
    ("size", "partition", "config", "cause"),
    [
        ("cpu=1,gres/gpu=1,node=1", "old", CLASSIC, "GPUs, and the pools' nodes have none (set `gres`"),
        ("cpu=1,gres/gpu=1,node=1", "burst", POOLS, "GPUs, and the nodes of partition burst have none"),
        ("cpu=1,gres/gpu=2,node=1", "old", POOLS, "more GPUs on a node than the pools' nodes have (`gres` gives 1)"),
        ("cpu=5,node=1", "old", CLASSIC, "more CPUs on a node than the pools' nodes have (`cpu` is 4)"),
        ("cpu=18,gres/gpu=2,node=2", "old", POOLS, "nodes with enough GPUs have (`cpu` is 8)"),
        ("cpu=1,mem=9G,node=1", "old", CLASSIC + "  memory: 8000\n", "more memory on a node than the pools' nodes"),
        ("cpu=2,mem=18G,node=2", "old", CLASSIC + "  memory: 8000\n", "(`memory` is 8000 MiB)"),
        ("cpu=12,node=3", "old", CLASSIC, "more nodes than --max-nodes allows"),
        ("cpu=3,gres/gpu=3,node=3", "gpu", POOLS, "more nodes than --max-nodes allows"),
    ],
)
def test_the_cause_is_named_when_a_job_fits_nowhere(scaler, size, partition, config, cause):
    status, _out, err = scaler(sacct(size, size, "cpu=1", partition=partition), "--max-nodes 2", config)
    assert (status, cause in err, "skipped 2 of the jobs" in err) == (0, True, True)
    status, _out, err = scaler(sacct(size, partition=partition), "--max-nodes 2", config)
    assert (status, "no job fits" in err, cause in err) == (1, True, True)


def test_each_cause_has_its_own_count(scaler):
    err = scaler(sacct("cpu=1", "cpu=1,gres/gpu=1", "cpu=5,node=1", "cpu=6,node=1"))[2]
    assert re.findall(r"(\d) of the jobs, because they need (?:more )?(\w+)", err) == [("2", "CPUs"), ("1", "GPUs")]


def test_stable_nodes_fill_first_so_that_a_bought_one_can_go(replay):
    small_jobs = [(at, 100, 1) for at in range(1000, 9000, 50)]
    [outcome] = replay(swf((0, 900, 8), *small_jobs), "--stable-nodes 1 --scale-in-time 300")
    assert outcome["node_hours"] * HOUR == pytest.approx(90 + 900 + 300 + 20, abs=10)


def test_each_pool_has_its_own_hours_and_price(replay):
    history = "JobID|Partition|Submit|ElapsedRaw|AllocTRES\n1|old|0|3600|cpu=1,gres/gpu=1\n2|old|0|3600|cpu=1\n"
    [outcome] = replay(history, "--max-nodes 4,gpu=1", POOLS)
    hours = {name: pool["node_hours"] for name, pool in outcome["pools"].items()}
    assert hours == pytest.approx({"cpu": 4010 / HOUR, "gpu": 3770 / HOUR}, abs=10 / HOUR)
    assert (outcome["scale_in_time"], outcome["cost"]) == (None, hours["cpu"] + 10 * hours["gpu"])


def test_people_get_a_table_with_bars_and_a_word_on_what_was_left_out(scaler):
    status, out, err = scaler(swf((0, 60, 1), (600, 60, 1), (9, -1, 1)), "--scale-in-time 0,900")
    assert status == 0
    assert [line.split()[:4] for line in out.splitlines() if line.startswith("900")] == [
        ["900", "s", "45", "s"],
        ["900", "s", "#" * 12 + "." * 12, "#" * 24],
    ]
    assert err == "scaler: skipped 1 of the jobs, because they never ran or have no times\n"


def test_only_a_terminal_gets_a_progress_bar(scaler, monkeypatch):
    assert scaler(swf((0, 60, 1)))[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/1" in scaler(swf((0, 60, 1)))[2]


def test_a_partition_whose_name_was_cut_is_found_unless_two_begin_so(scaler, replay):
    history = "JobID|Partition|Submit|ElapsedRaw|AllocTRES\n1|burst-wit+|0|60|cpu=1\n"
    config = POOLS.replace("partition: gpu", "partition: burst-with-gpus")
    assert replay(history, config=config)[0]["pools"]["gpu"]["launches"] == 1
    status, _out, err = scaler(history, config=config.replace("partition: burst}", "partition: burst-without}"))
    assert (status, "truncated Partition" in err) == (1, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-nodes 1", "no job fits"),
        ("--max-nodes gpu=1", "names gpu"),
        ("--boot-seconds 700", "is 700, and must be under slurm.register-timeout-minutes, which is 10 (600 s)"),
        ("--chart chart.png", 'pip install "./roles/scaler/files/daemon[plot]"'),
    ],
)
def test_what_cannot_work_is_refused(scaler, monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, out, err = scaler(swf((0, 60, 8)), options)
    assert (status, out) == (1, "")
    assert message in err


@pytest.mark.parametrize(
    "config",
    [
        CLASSIC,
        CLASSIC + "  spare-nodes: 1\n",
        CLASSIC + "  job-wait-time: 100\n",
        CLASSIC + "task: {scale-in-period: 120, delete-instance-period: 10}\n",
        CLASSIC + "  scale-in-time: 0\n",
        POOLS,
    ],
    ids=["classic", "spares", "job-wait-time", "periods", "no idle time", "pools"],
)
def test_skipping_rounds_gives_what_the_whole_loop_gives(config):
    settings, rng = config_file.parse(config.encode(), offline=True), random.Random(config)
    requests = [Request(tasks=tasks, memory_per_cpu=1) for tasks in (1, 1, 4, 8, 16)]
    if settings.pools:
        requests.append(Request(gres_per_node=(Gres("gpu"),), memory_per_cpu=1))
    times = sorted(rng.uniform(0, 2 * HOUR) for _job in range(30))
    history = [PastJob(at, rng.choice([0, 30, 200, 900]), rng.choice(requests)) for at in times]
    conditions = Conditions(90, max_nodes=dict.fromkeys(settings.all_pools, 6))
    skipping = Player(settings, conditions)
    skipped = skipping.play(history)

    whole = Player(settings, conditions)

    def step():
        whole.daemon.step()
        return whole.simulation.clock.monotonic() < skipping.simulation.clock.monotonic()

    whole.turn = step
    stepped = whole.play(history)
    assert skipped.jobs == stepped.jobs == 30
    assert skipped.node_hours == pytest.approx(stepped.node_hours, rel=0.03)
    assert skipped.mean_wait_seconds == pytest.approx(stepped.mean_wait_seconds, rel=0.1)
