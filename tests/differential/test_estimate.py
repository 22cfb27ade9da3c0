"""The estimate at zero nodes, against the nodes on which a real slurmctld starts the same queue."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from lab.slurm import comparison, queues
from lab.slurm.queues import Job, Queue
from slurm_scaler.slurm import gres

NODE = Queue(()).node
WITH_GPUS = replace(NODE, gres=gres.parse("gpu:a100:2"))
WITH_THREADS = replace(NODE, cpus_per_core=2)
SMALL = "--mem=100"


def queue(options, times=1, **site):
    return Queue([Job(options)] * times, **site)


# Each with the nodes that Slurm needs.
KNOWN = {
    "tasks per socket": (queue("-n8 --ntasks-per-socket=2"), 4),
    "more tasks than the gpus' node holds": (queue("--gpus=2 -n5", node=WITH_GPUS), 2),
    "default cpus per gpu": (queue(f"--gres=gpu:1 {SMALL}", 4, node=WITH_GPUS, partition=["DefCpuPerGPU=4"]), 4),
    "whole sockets": (queue(f"-c1 {SMALL}", 4, cluster=["SelectTypeParameters=CR_Socket_Memory"]), 4),
    "forced sharing": (queue(f"-c4 {SMALL}", 8, partition=["OverSubscribe=FORCE:4"]), 2),
    "wide tasks": (queue("-n5 -c3 --mem-per-cpu=100"), 5),
    "least time": (queue("-t 120 --time-min=10", partition=["MaxTime=60"]), 1),
    "jobs share a node": (queue(f"-c1 {SMALL}", 8), 2),
    "exclusive partition": (queue(f"-c1 {SMALL}", 2, partition=["OverSubscribe=EXCLUSIVE"]), 2),
    "disk and sockets": (queue("--tmp=1G --sockets-per-node=2", node=replace(NODE, sockets=2, tmp_disk=2000)), 1),
    "threads under CR_CPU": (queue(SMALL, 4, node=WITH_THREADS, cluster=["SelectTypeParameters=CR_CPU_Memory"]), 2),
    "memory for both threads": (queue("--mem-per-cpu=5G", 2, node=WITH_THREADS), 2),
    "spent minutes": (queue("", limits=["account GrpTRESMins=cpu=0"]), 0),
    "no gpus allowed": (queue("--gres=gpu:1", node=WITH_GPUS, limits=["user GrpTRES=gres/gpu=0"]), 0),
    "typed gpus": (queue("--gres=gpu:a100:1", 3, node=WITH_GPUS, limits=["qos MaxTRESPerUser=gres/gpu:a100=2"]), 2),
    "memory limit": (queue("--mem=9G", 3, limits=["account GrpTRES=mem=20G"]), 2),
    "running minutes": (queue("-c4 -t 60", 3, limits=["account GrpTRESRunMins=cpu=500"]), 2),
    "safe minutes": (
        queue("-c4 -t 60", 3, limits=["account GrpTRESMins=cpu=500"], cluster=["AccountingStorageEnforce=safe,qos"]),
        2,
    ),
}
OF_26_05 = {
    "licences with an equals sign": (queue("-L solver=2"), 1),
    "a count of features": (queue("-n4 --constraint='[fast*1]'"), 0),
    "fewer tasks than on a node": (queue("-n1 --ntasks-per-node=2"), 0),
    "overcommitted wide tasks": (queue("-n6 -c2 --overcommit"), 0),
}
SEEDS = range(1000, 1012)


@pytest.fixture(scope="module")
def results():
    """All at once, since a controller spends its time waiting for its next pass."""

    def compare(version, lab):
        given = {name: each for name, (each, _nodes) in KNOWN.items()}
        given.update({seed: queues.generate(seed, version) for seed in SEEDS})
        if version == "26.05":
            given.update({name: each for name, (each, _nodes) in OF_26_05.items()})
        return dict(zip(given, lab.compare_all(list(given.values()))))

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        started = {
            version: pool.submit(compare, version, stack.enter_context(comparison.start_lab(version, "differential")))
            for version in comparison.VERSIONS
        }
        return {version: future.result() for version, future in started.items()}


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("version", comparison.VERSIONS)
def test_a_known_queue(results, version, name):
    result, (submitted, nodes) = results[version][name], KNOWN[name]
    assert result.queue.jobs == submitted.jobs, "Slurm refused a job"
    assert (result.estimated, result.needed) == (nodes, nodes), result.reasons


@pytest.mark.parametrize("name", OF_26_05)
def test_a_queue_of_26_05(results, name):
    result, (submitted, nodes) = results["26.05"][name], OF_26_05[name]
    assert (result.queue.jobs, result.estimated, result.needed) == (submitted.jobs, nodes, nodes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("version", comparison.VERSIONS)
def test_a_generated_queue(results, version, seed):
    result = results[version][seed]
    assert result.estimated == result.needed, str(result)
