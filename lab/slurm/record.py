"""Records what real Slurm prints for awkward jobs and nodes, for the parsers' tests.

Run `LAB_SLURM=22.05 python -m lab.slurm.record`, and again for 24.11 and 26.05, after changing a Slurm command.
"""

from __future__ import annotations

import json
import secrets
import shlex
import threading
import time

from lab.__main__ import PARTS, down, up
from lab.workspace import ROOT, Workspace, wait_for
from slurm_scaler.slurm.commands import SlurmCommands
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import Shape

from . import accounting, cluster
from .site import SlurmSite

_IMITATION = "x|y\x1fz\x1f\nJobId=1 NumNodes=1-1 NumCPUs=8 名前 %i"
_GPU_NODE = Shape(8, 16000, features=frozenset(["burst"]), gres=(Gres("gpu", "a100", 2),))
WAITING = {
    "plain": "",
    "tasks": "--ntasks=16",
    "tasks on one node": "--nodes=1 --ntasks=8 --mem=100",
    "wide tasks": "--ntasks=5 --cpus-per-task=3 --mem=100",
    "nodes": "--nodes=3",
    "node range": "--nodes=2-4",
    "memory per node": "--ntasks=6 --mem=1G",
    "memory per cpu": "--ntasks=4 --mem-per-cpu=6000",
    "tasks per node": "--ntasks=8 --ntasks-per-node=2 --mem=100",
    "exclusive": "--exclusive --mem=100",
    "exclusive tasks": "--exclusive --ntasks=8",
    "exclusive user": "--exclusive=user --mem=100 --array=1-8",
    "overcommit": "--nodes=1 --ntasks=16 --overcommit --mem=100",
    "no multithreading": "--ntasks=4 --hint=nomultithread --mem=100",
    "task per core": "--ntasks=4 --ntasks-per-core=1 --mem=100",
    "heterogeneous": "--mem=100 : --mem=100",
    "array": "--array=1-20:2%3 --mem=10",
    "long array": "--mem=10 --array=" + ",".join(str(number**2) for number in range(1, 31)),
    "partition default": "--partition=limited --ntasks=3",
    "several partitions": "--partition=limited,burst",
    "over the node limit": "--partition=limited --nodes=4",
    "over the time limit": "--partition=limited --time=100",
    "licences": "--licenses=solver --array=1-5",
    "held": "--hold",
    "dependent": "--dependency=afterok:3",
    "deferred": "--begin=now+1day",
    "constraint": "--constraint='burst|big'",
    "tied": "--nodelist=spare-1",
    "excluding": "--exclude=spare-[1-2]",
    "a gpu": "--gres=gpu --mem=100",
    "typed gpus": "--gres=gpu:a100:2 --mem=100",
    "no gpu": "--gres=gpu:0 --mem=100",
    "gpus": "--gpus=4 --mem=100",
    "gpus for tasks": "--gpus=2 --ntasks=8 --mem=100",
    "gpus on nodes": "--gpus=2 --nodes=2 --mem=100",
    "gpu per task": "--gpus-per-task=1 --ntasks=5 --mem=100",
    "cpus per gpu": "--gpus=2 --cpus-per-gpu=3 --mem-per-gpu=3G",
    "memory per gpu": "--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=2G",
    "1024 cpus": "--cpus-per-task=1024 --hold --partition=wide",
    "1536 cpus": "--mincpus=1536 --mem=1536 --tmp=1536 --hold --partition=wide",
    "1024 cores": "--sockets-per-node=2 --cores-per-socket=1024 --ntasks=2048 --hold --partition=wide",
    "tasks per socket": "--ntasks=8 --ntasks-per-socket=2 --mem=100",
    "shorter time": "--partition=limited --time=120 --time-min=10",
    "awkward text": f"--ntasks=8 --mem=100 --job-name={shlex.quote(_IMITATION)} --comment={shlex.quote(_IMITATION)}",
}


class Recorder(SlurmCommands):
    def __init__(self, site: SlurmSite) -> None:
        super().__init__(bin_dir="/usr/bin", lookup_seconds=600)
        self.outputs: dict[str, list[str]] = {}
        self._site = site

    def run(self, *command: str, time_format: str = "%s", answered: threading.Event | None = None) -> str:
        variables = [
            f"{name}={value}" for name, value in {**self._environment, "SLURM_TIME_FORMAT": time_format}.items()
        ]
        output = self._site.shell(shlex.join(["env", "-i", *variables, *command]))
        if marker := time_format.partition("-")[2]:
            self.outputs[" ".join(command)] = output.replace(marker, "<marker>").split("\n")
        else:
            self.outputs[" ".join(command)] = output.split("\n")
        return output


# Each is submitted by a user, against the limits in LIMITS.
LIMITED = {
    "user's nodes": ("u1", "--array=1-9"),
    "account's cpus": ("u2", "--array=1-9 --cpus-per-task=4"),
    "qos jobs": ("u2", "--array=1-9 --qos=small"),
    "qos size": ("u2", "--nodes=3 --qos=small"),
    "spent minutes": ("u2", "--qos=spent"),
    "no gpus": ("u2", "--qos=nogpus --gres=gpu:1"),
    "typed gpu limit": ("u2", "--qos=onea100 --array=1-3 --gres=gpu:a100:1"),
    "memory limit": ("u2", "--qos=lean --array=1-3 --mem=10G"),
}
LIMITS = (
    "modify user u1 set grptres=node=2",
    "modify account dept set grptres=cpu=12",
    "add qos small maxjobspu=1 maxtresperjob=node=2",
    "add qos spent grptresmins=cpu=0",
    "add qos nogpus grptres=gres/gpu=0",
    "add qos onea100 maxtresperuser=gres/gpu:a100=1",
    "add qos lean grptres=mem=25G",
    "modify user u2 set qos+=small,spent,nogpus,onea100,lean",
)


def arrange(site: SlurmSite) -> dict[str, str]:
    accounting.start(site)
    site.shell(
        "echo 'PartitionName=limited Nodes=elastic DefMemPerCPU=500 MaxNodes=3 MaxTime=60' >> /etc/slurm/slurm.conf;"
        "printf 'NodeSet=vast Feature=huge\\nPartitionName=wide Nodes=vast\\n' >> /etc/slurm/slurm.conf;"
        "echo AccountingStorageTRES=gres/gpu,gres/gpu:a100 >> /etc/slurm/slurm.conf;"
        "echo GresTypes=gpu >> /etc/slurm/slurm.conf; systemctl restart slurmctld"
    )
    wait_for("slurmdbd to know of GPUs", lambda: "a100" in site.shell("sacctmgr --noheader list tres"))
    site.shell(";".join(f"sacctmgr -i {change}" for change in LIMITS))
    site.cloud(limits=[2, 4])
    wait_for("two nodes", lambda: len(site.elastic_nodes()) == 2)
    first, second = sorted(site.elastic_nodes())
    ended = {"completed": site.submit(f"--nodelist={first}", "true"), "never ran": site.submit("--hold")}
    site.shell(f"scancel {ended['never ran']}")
    wait_for("a job's end", lambda: site.jobs()[ended["completed"]][0] == "COMPLETED")
    jobs = {
        "running": site.submit(f"--nodelist={first} --ntasks=3 --mem=1G", "sleep 600"),
        "suspended": site.submit(f"--nodelist={second} --mem=1G", "sleep 600"),
    }
    wait_for("both jobs", lambda: {site.jobs()[job][0] for job in jobs.values()} == {"RUNNING"})
    site.shell(
        f"scontrol suspend {jobs['suspended']};"
        f"scontrol update nodename={first} state=drain reason='fan=bad, see [ticket] 7';"
        f"scontrol update nodename={first} comment=$'State=DOWN\\nNodeName=x';"
        f"""scontrol update nodename={first} extra='{{"scaler-instance": "i-1"}}';"""
        f"scontrol update nodename={second} state=drain reason='scaler: idle instance i-2';"
        "scontrol create reservation reservationname='next week' starttime=now+7days duration=60 "
        "nodes=master users=root"
    )
    slurm = Recorder(site)
    slurm.create_future_nodes([f"spare-{n}" for n in range(1, 9)], Shape(4, 12600, features=frozenset(["burst"])))
    slurm.create_future_nodes(["big"], Shape(64, 126000, 2, frozenset(["burst", "big"])))
    slurm.create_future_nodes([f"gpu-{n}" for n in range(1, 4)], _GPU_NODE)
    slurm.create_future_nodes(["huge"], Shape(2048, 126000, features=frozenset(["huge"]), sockets=2, tmp_disk=2000))
    jobs.update({name: site.submit(options) for name, options in WAITING.items()})
    jobs.update({name: site.submit(options, user=user) for name, (user, options) in LIMITED.items()})
    time.sleep(5)  # Slurm's next pass sets the reasons
    return {**jobs, **ended}


def main() -> None:
    workspace = Workspace(f"record-{cluster.version().replace('.', '-')}")
    up(workspace, [PARTS["scaler"]])
    try:
        site = SlurmSite(workspace)
        jobs = arrange(site)
        recorder = Recorder(site)
        recorder.read()
        for job in site.shell(
            "squeue --noheader --states=PENDING --format=%A"
        ).split():  # whichever a read may ask about
            recorder.run("scontrol", "--oneliner", "show", "job", job, time_format=f"%s-{secrets.token_hex(8)}")
        recorder.poll(with_nodes=True)
        recording = {"at": int(time.time()), "jobs": jobs, "outputs": recorder.outputs}
        path = ROOT / "tests" / "unit" / "daemon" / "recorded" / f"slurm-{cluster.version()}.json"
        path.write_text(json.dumps(recording, indent=1, ensure_ascii=False) + "\n")
    finally:
        down(workspace)


if __name__ == "__main__":
    main()
