"""Lets a real slurmctld say how many nodes a queue needs, beside what the scaler estimates at zero nodes.

Each queue gets a controller of its own. It needs no slurmd, since it gives jobs to cloud nodes that are powered down.
Those are added one at a time, and the last one that starts a job is the true need.
"""

from __future__ import annotations

import itertools
import os
import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from lab.__main__ import down
from lab.workspace import LabError, Workspace, wait_for
from slurm_scaler.demand.estimate import estimate
from slurm_scaler.demand.supply import Supply
from slurm_scaler.slurm import gres
from slurm_scaler.slurm.commands import SlurmCommands

from . import accounting, cluster, queues
from .queues import Job, Queue
from .site import SlurmSite

VERSIONS = ("22.05", "26.05")
_AT_A_TIME = 16  # they mostly wait for the next pass
_MAX_NODES_PER_JOB = 12  # if this many more nodes start no job, the jobs that still wait never will
_SETTINGS = """\
ClusterName={name}
SlurmctldHost=master(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
StateSaveLocation={folder}
SlurmctldPidFile={folder}/pid
SlurmctldLogFile={folder}/log
DebugFlags=Backfill
MpiDefault=none
MpiParams=ports=12000-12999
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
ResumeProgram=/bin/true
SuspendProgram=/bin/true
RebootProgram=/bin/true
ResumeTimeout=3600
SuspendTime=3600
MaxNodeCount=256
TreeWidth=65533
GresTypes=gpu
Licenses=solver:3
NodeName=stable NodeAddr=127.0.0.1 Feature=slow State=FUTURE
NodeSet=elastic Feature=burst
PartitionName=other Nodes=elastic State=DOWN
"""
_ACCOUNTING = (
    "AccountingStorageType=accounting_storage/slurmdbd",
    "AccountingStorageEnforce=associations,limits,qos",
    "AccountingStorageTRES=gres/gpu,gres/gpu:a100",
)
# Backfill, which tries every job, runs only after a change. A comment is one.
_WAIT_FOR_BACKFILL = """
seen=$(wc -l < log)
for second in $(seq 240); do
    sleep 1
    tail -n +$((seen + 1)) log | sed -n '/beginning/,$p' | grep -qE 'completed testing|no jobs to backfill' && break
    scontrol update nodename=spare-1 comment=$second
    [ $second -lt 240 ]
done
squeue --noheader --array --format=%T
"""


class Result(NamedTuple):
    queue: Queue  # with the jobs that Slurm accepted
    estimated: int
    needed: int
    reasons: Sequence[str]  # the scaler's, for each job

    @property
    def of_one_job(self) -> bool:
        return len(self.queue.jobs) == 1

    def __str__(self) -> str:
        return f"scaler {self.estimated}, Slurm {self.needed}: {self.queue}"


class Controller(SlurmCommands):
    def __init__(self, site: SlurmSite, number: int) -> None:
        self._site, self._name, self._port = site, f"trial{number}", 7000 + number
        self._folder = f"/tmp/{self._name}"
        super().__init__("/usr/bin", f"{self._folder}/slurm.conf", lookup_seconds=600)

    def run(self, *command: str, time_format: str = "%s", answered: threading.Event | None = None) -> str:
        variables = {**self._environment, "SLURM_TIME_FORMAT": time_format}
        return self.shell(f"exec env -i {shlex.join([*map('='.join, variables.items()), *command])}")

    def shell(self, script: str) -> str:
        return self._site.shell(
            f"mkdir -p {self._folder}; cd {self._folder}; export SLURM_CONF=$PWD/slurm.conf; {script}"
        )

    def add_accounts(self, limits: Sequence[str]) -> None:
        name, users = self._name, ",".join(accounting.USERS)
        whose = {
            "user": f"user {users} cluster={name}",
            "account": f"account team cluster={name}",
            "qos": f"qos {name}",
        }
        changes = [
            f"add cluster {name}",
            f"add qos {name}",
            f"add account team cluster={name}",
            f"add user {users} account=team cluster={name} qos={name} defaultqos={name}",
            *(f"modify {whose[kind]} set {value}" for kind, value in (limit.split(" ", 1) for limit in limits)),
        ]
        self._site.shell(";".join(f"sacctmgr -i {change}" for change in changes))

    def start(self, queue: Queue) -> None:
        partition = " ".join(["PartitionName=burst Nodes=elastic Default=YES", *queue.partition])
        lines = [*(_ACCOUNTING if queue.limits else ()), *queue.cluster, partition]  # of two values, the later counts
        settings = _SETTINGS.format(name=self._name, port=self._port, folder=self._folder) + "\n".join(lines)
        devices = "".join(
            f"NodeName=node-[1-200] Name=gpu File=/dev/gpu[1-{gpus.count}]{f' Type={gpus.type}' if gpus.type else ''}"
            for gpus in queue.node.gres
        )
        self.shell(
            f"echo {shlex.quote(settings)} > slurm.conf; echo '{devices}' > gres.conf; slurmctld;"
            "for try in $(seq 400); do sleep 0.3; scontrol ping | grep -q UP && exit; done; cat log; exit 1"
        )
        self.create_future_nodes([f"spare-{number}" for number in range(1, _MAX_NODES_PER_JOB + 1)], queue.node)

    def stop(self) -> None:
        self.shell(f"[ ! -s pid ] || kill -9 $(cat pid) || true; rm -rf {self._folder}")

    def submit(self, queue: Queue) -> list[Job]:
        """Returns those that Slurm accepts."""
        accepted = (job for job in queue.jobs if self._accepts(job))
        return list(itertools.islice(accepted, queue.length))

    def _accepts(self, job: Job) -> bool:
        sbatch = f"setpriv --reuid={job.user} --regid={job.user} --clear-groups sbatch --parsable -o /dev/null"
        return bool(self.shell(f"{sbatch} {job.options} --wrap true || true").strip())

    def wait_for_backfill(self, after: str = "") -> list[str]:
        """Returns the state of each job."""
        return self.shell(after + _WAIT_FOR_BACKFILL).split()

    def nodes_needed(self, queue: Queue) -> int:
        node = queue.node
        create = (
            f"nodeaddr=127.0.0.1 state=cloud cpus={node.cpus} sockets={node.sockets} "
            f"corespersocket={node.cpus // node.cpus_per_core // node.sockets} threadspercore={node.cpus_per_core} "
            f"realmemory={node.memory} tmpdisk={node.tmp_disk} feature={','.join(node.features)}"
        )
        if node.gres:
            create += f" gres={gres.to_text(node.gres)}"
        needed = started = added = 0
        while added < needed + _MAX_NODES_PER_JOB:
            added += 1
            states = self.wait_for_backfill(f"scontrol create nodename=node-{added} {create}")
            if any(" : " in f"{job.options} " for job in queue.jobs):  # a heterogeneous job takes more passes
                self.wait_for_backfill()
                states = self.wait_for_backfill()
            if (running := len(states) - states.count("PENDING")) > started:
                needed, started = added, running
            if "PENDING" not in states:
                break
        return needed


class ComparisonLab:
    def __init__(self, site: SlurmSite, version: str) -> None:
        self._site, self._version = site, version
        self._numbers = itertools.count(1)
        self._accounts = threading.Lock()  # slurmdbd can deadlock on two new clusters at once

    def compare(self, queue: Queue) -> Result:
        controller = Controller(self._site, next(self._numbers))
        try:
            if queue.limits:
                with self._accounts:
                    controller.add_accounts(queue.limits)
            controller.start(queue)
            queue = queue._replace(jobs=controller.submit(queue))
            controller.wait_for_backfill()
            demand = estimate(controller.read(), [Supply("burst", queue.node)], 0, time.time())
            reasons = [verdict.reason for verdict in demand.verdicts]
            return Result(queue, demand.nodes_needed, controller.nodes_needed(queue), reasons)
        except LabError as error:
            raise LabError(f"{queue}: {error}") from None
        finally:
            controller.stop()

    def compare_all(self, given: Sequence[Queue]) -> list[Result]:
        with ThreadPoolExecutor(_AT_A_TIME) as pool:
            return list(pool.map(self.compare, given))

    def compare_generated(self, count: int, first_seed: int) -> list[Result]:
        """A queue of which Slurm accepts no job does not count, and the next seed takes its place."""
        seeds = itertools.count(first_seed)
        results: list[Result] = []
        while missing := count - len(results):
            drawn = [queues.generate(seed, self._version) for seed in itertools.islice(seeds, missing)]
            results += (result for result in self.compare_all(drawn) if result.queue.jobs)
        return results


@contextmanager
def start_lab(version: str, purpose: str) -> Iterator[ComparisonLab]:
    workspace = Workspace(f"{purpose}-{version.replace('.', '-')}")
    down(workspace)
    try:
        site = SlurmSite(workspace)
        with mock.patch.dict(os.environ, LAB_SLURM=version):
            cluster.start_master(workspace)
            accounting.start(site)
        # slurmdbd takes limits on GPUs only once a controller has told it of them.
        site.shell(
            f"printf 'GresTypes=gpu\\n{_ACCOUNTING[-1]}\\n' >> /etc/slurm/slurm.conf; systemctl restart slurmctld"
        )
        wait_for("slurmdbd to know of GPUs", lambda: "a100" in site.shell("sacctmgr --noheader list tres"))
        yield ComparisonLab(site, version)
    finally:
        down(workspace)
