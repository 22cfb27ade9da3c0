"""Seeded queues, from the resource options of sbatch and the settings of slurm.conf that change packing."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_scaler.slurm import gres
from slurm_scaler.slurm.model import Shape

FEATURES = frozenset(("burst", "fast"))


class Job(NamedTuple):
    options: str
    user: str = "u1"


class Queue(NamedTuple):
    jobs: Sequence[Job]
    node: Shape = Shape(4, 16000, features=FEATURES)
    cluster: Sequence[str] = ()  # lines of slurm.conf
    partition: Sequence[str] = ()
    limits: Sequence[str] = ()  # as in "user GrpTRES=cpu=4", where an account or a qos can stand for the user
    length: int | None = None  # Slurm refuses many mixtures of options, so the jobs after this many are spares

    def __str__(self) -> str:
        layout = f"{self.node}, {self.node.sockets} x {self.node.cpus_per_core} sockets x threads"
        jobs = " | ".join(f"{job.user}: {job.options}" for job in self.jobs)
        return f"{jobs}; on {' '.join([layout, *self.cluster, *self.partition, *self.limits])}"


class Choice(NamedTuple):
    """Made with that chance. The texts exclude each other, and `{}` stands for one of the values."""

    chance: float
    texts: Mapping[str, Sequence[object]]


_FLAG = ("",)
_JOB = (
    Choice(0.5, {"--ntasks={}": (1, 2, 3, 4, 5, 6, 8, 10)}),
    Choice(0.3, {"--nodes={}": (1, 1, 2, 2, 3, "1-2", "2-4")}),
    Choice(0.4, {"--cpus-per-task={}": (1, 2, 2, 3, 4)}),
    Choice(0.7, {"--mem={}": (0, 100, 500, "1G", "3G", "6G", "9G"), "--mem-per-cpu={}": (100, 500, "1G", "3G", "5G")}),
    Choice(0.12, {"--ntasks-per-node={}": (1, 2, 3, 4)}),
    Choice(0.06, {"--ntasks-per-socket={}": (1, 2, 3)}),
    Choice(0.06, {"--ntasks-per-core={}": (1, 2)}),
    Choice(0.06, {"--mincpus={}": (2, 3, 4)}),
    Choice(0.04, {"--sockets-per-node={}": (1, 2)}),
    Choice(0.04, {"--cores-per-socket={}": (1, 2, 4)}),
    Choice(
        0.1,
        {
            "--threads-per-core={}": (1, 2),
            "--hint={}": ("nomultithread", "multithread", "compute_bound", "memory_bound"),
            "--extra-node-info={}": ("1:2", "2:1:1", "1:1:2"),
        },
    ),
    Choice(0.18, {"--exclusive{}": ("", "", "=user", "=mcs", "=topo"), "--oversubscribe{}": _FLAG}),
    Choice(0.04, {"--overcommit{}": _FLAG}),
    Choice(0.04, {"--core-spec={}": (1,), "--thread-spec={}": (1, 2)}),
    Choice(0.05, {"--tmp={}": (100, "1G", "20G")}),
    Choice(0.06, {"--constraint={}": ("fast", "'fast&burst'", "'fast|slow'", "'[fast*1]'"), "--prefer={}": ("fast",)}),
    Choice(0.05, {"--licenses={}": ("solver", "solver:2", "solver=2")}),
    Choice(0.1, {"--time={}": (10, 120, "120 --time-min=10", "30 --deadline=now+1day")}),
    Choice(0.12, {"--array={}": ("1-2", "1-3", "1-5", "1-6%2")}),
    Choice(0.06, {"--distribution={}": ("block", "cyclic", "block:block", "cyclic:cyclic", "plane=2", "block,pack")}),
    Choice(0.06, {"--contiguous{}": _FLAG, "--spread-job{}": _FLAG, "--use-min-nodes{}": _FLAG, "--switches={}": (1,)}),
    Choice(0.03, {"--exclude={}": ("spare-1",), "--nodelist={}": ("spare-1",), "--segment={}": (1,)}),
    Choice(0.04, {"--nice={}": (100,), "--hold{}": _FLAG, "--begin={}": ("now+1day",), "--reboot{}": _FLAG}),
    Choice(0.03, {"--mem-bind={}": ("local",), "--cpu-freq={}": ("high",), "--resv-ports{}": _FLAG}),
    Choice(0.04, {"--partition={}": ("burst,other", "other,burst")}),
)
_GPU_JOB = (
    Choice(
        1,
        {
            "--gres=gpu:{}": (1, 1, 2, "a100:1"),
            "--gpus={}": (1, 2, 3, 4, "a100:2"),
            "--gpus-per-node={}": (1, 2),
            "--gpus-per-task={}": (1, 1, 2),
            "--sockets-per-node={} --gpus-per-socket=1": (1, 2),
            "--tres-per-task=gres/gpu:{}": (1,),
        },
    ),
    Choice(0.2, {"--cpus-per-gpu={}": (1, 2, 3)}),
    Choice(0.15, {"--mem-per-gpu={}": ("1G", "5G", "9G")}),
    Choice(0.1, {"--ntasks-per-gpu={}": (1, 2)}),
    Choice(0.1, {"--gres-flags={}": ("enforce-binding", "disable-binding"), "--gpu-bind={}": ("closest",)}),
)
_UNITS = ("Core_Memory",) * 5 + ("Core", "CPU_Memory", "CPU_Memory", "CPU", "Socket_Memory", "Socket")
_SELECT_FLAGS = ("",) * 12 + (",CR_ONE_TASK_PER_CORE", ",CR_CORE_DEFAULT_DIST_BLOCK", ",CR_LLN", ",CR_Pack_Nodes")
_MEMORY = {"DefMemPerCPU={}": (500, 2000, 5000), "DefMemPerNode={}": (1000, 6000)}
_EITHER_LEVEL = (
    Choice(0.25, _MEMORY),
    Choice(0.05, {"MaxMemPerCPU={}": (5000,), "MaxMemPerNode={}": (12000,)}),
    Choice(0.12, {"DefCpuPerGPU={}": (1, 2, 4)}),
    Choice(0.08, {"DefMemPerGPU={}": (1000, 6000)}),
)
_CLUSTER = (*_EITHER_LEVEL, Choice(0.1, {"AllowSpecResourcesUsage={}": ("YES",)}))
_PARTITION = (
    *_EITHER_LEVEL,
    Choice(0.2, {"OverSubscribe={}": ("EXCLUSIVE", "FORCE:1", "FORCE:2", "FORCE:4", "YES:2")}),
    Choice(0.04, {"ExclusiveUser={}": ("YES",)}),
    Choice(0.06, {"MaxCPUsPerNode={}": (2, 4, 6), "MaxCPUsPerSocket={}": (2, 4)}),
    Choice(0.06, {"MaxNodes={}": (2, 4), "MinNodes={}": (2,)}),
    Choice(0.1, {"MaxTime={}": (60,), "DefaultTime={}": (30,)}),
    Choice(0.04, {"LLN={}": ("YES",), "SelectTypeParameters={}": ("CR_Socket_Memory", "CR_Core_Memory")}),
)
_LIMITS = {
    "user GrpTRES={}": ("cpu=8", "mem=20G", "node=2", "gres/gpu=0", "gres/gpu=2", "gres/gpu:a100=1"),
    "account GrpTRESMins={}": ("cpu=0", "cpu=100000", "gres/gpu=0"),
    "account GrpTRESRunMins={}": ("cpu=500",),
    "account GrpWall={}": (0, 1000),
    "user MaxJobs={}": (2,),
    "user MaxWall={}": (60,),
    "qos MaxTRESPerJob={}": ("cpu=4", "mem=8G", "gres/gpu=1"),
    "qos MaxTRESPerNode={}": ("cpu=4", "gres/gpu=1"),
    "qos MaxTRESPerUser={}": ("cpu=6", "gres/gpu=2"),
    "qos MaxTRESMins={}": ("cpu=300",),
}
_SPARE_JOBS = 6


def generate(seed: int, version: str) -> Queue:
    rng = random.Random(seed)
    sockets, cores, threads = rng.choice(((1, 4, 1), (1, 4, 1), (1, 2, 2), (2, 2, 1), (1, 4, 2), (2, 2, 2), (2, 4, 1)))
    gpus = gres.parse(rng.choice(("", "", "", "gpu:2", "gpu:a100:2", "gpu:a100:4")))
    node = Shape(sockets * cores * threads, 16000, threads, FEATURES, gpus, sockets, rng.choice((0, 10000)))
    unit, flag = rng.choice(_UNITS), rng.choice(_SELECT_FLAGS)
    if unit.startswith("CPU") and "ONE_TASK" in flag:  # slurmctld would not start
        flag = ""
    cluster = [f"SelectTypeParameters=CR_{unit}{flag}", *_draw(rng, _CLUSTER)]
    partition = _draw(rng, _PARTITION)
    if version == "22.05":
        partition = [setting for setting in partition if not setting.startswith("MaxCPUsPerSocket")]
    limits = _draw(rng, [Choice(0.1, _LIMITS)])
    length = rng.choice((1, 1, 1, 1, 2, 3, 3, 4, 5, 6))
    jobs: list[Job] = []
    for _index in range(length + _SPARE_JOBS):
        jobs.append(jobs[-1] if jobs and len(jobs) < length and rng.random() < 0.3 else _job(rng, bool(gpus)))
    return Queue(jobs, node, cluster, partition, limits, length)


def _job(rng: random.Random, with_gpus: bool) -> Job:
    options = _draw(rng, _JOB)
    if with_gpus and rng.random() < 0.7:
        options += _draw(rng, _GPU_JOB)
    if any(option.startswith("--mem-per-gpu") for option in options):
        options = [option for option in options if not option.startswith(("--mem=", "--mem-per-cpu"))]
    if rng.random() < 0.02:  # a heterogeneous job
        options += [":", *_draw(rng, _JOB[:4])]
    return Job(" ".join(options), rng.choice(("u1", "u1", "u2")))


def _draw(rng: random.Random, choices: Sequence[Choice]) -> list[str]:
    chosen = (rng.choice(list(choice.texts.items())) for choice in choices if rng.random() < choice.chance)
    return [text.format(rng.choice(values)) for text, values in chosen]
