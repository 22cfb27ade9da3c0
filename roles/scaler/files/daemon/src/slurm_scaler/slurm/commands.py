"""The real Slurm, through squeue and scontrol."""

from __future__ import annotations

import os
import secrets
import select
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..errors import SlurmError
from . import conf_file, gres, limits, parse_jobs, parse_nodes, parse_scontrol
from .memo import Memo
from .model import Cluster, Config, Glance, Node, PlacedJob, Shape, WaitingJob

T = TypeVar("T")

_TIMEOUT_SECONDS = 60
_HEAD_START_SECONDS = 0.5
_NAMES_PER_COMMAND = 500
_SHOW_PARTITIONS = ("scontrol", "--all", "--oneliner", "show", "partitions")
_SHOW_RESERVATIONS = ("scontrol", "--oneliner", "show", "reservations")
_SHOW_NODES = ("scontrol", "--all", "--future", "--details", "--oneliner", "show", "nodes")


class SlurmCommands:
    def __init__(self, bin_dir: str | None = None, conf: str | None = None, lookup_seconds: float = 0.25) -> None:
        self._lookup_seconds = lookup_seconds
        # Built from nothing, because SQUEUE_* and its kin would filter or reshape the output.
        self._environment = {
            "PATH": bin_dir or os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "TZ": "UTC",
            "SLURM_BITSTR_LEN": "0",
        }
        conf = conf or os.environ.get("SLURM_CONF")
        if conf:
            self._environment["SLURM_CONF"] = conf
        self._node_limits: dict[tuple[str, ...], int | None] = {}
        self._nodes = Memo(parse_nodes.node)
        self._rows: Memo[tuple[str, int], parse_jobs.Row] = Memo(lambda record: parse_jobs.row_of(*record))
        self._waiting: Memo[tuple[parse_jobs.Row, int | None, str], WaitingJob] = Memo(
            lambda record: parse_jobs.waiting_job(*record)
        )
        self._placed = Memo(parse_jobs.placed_job)

    def read(self) -> Cluster:
        # Nodes before jobs: a job that starts in between then leaves the queue, and is not paid for twice.
        # scontrol has Slurm's whole answer before it prints any, so squeue need not wait for the printing.
        answered = threading.Event()
        with ThreadPoolExecutor(max_workers=2) as aside:
            nodes = aside.submit(self._parse, self._parse_nodes, *_SHOW_NODES, answered=answered)
            nodes.add_done_callback(lambda _nodes: answered.set())
            config = self.config()
            partitions = aside.submit(self._parse, parse_scontrol.partitions, *_SHOW_PARTITIONS)
            reservations = aside.submit(self._parse, parse_scontrol.reservations, *_SHOW_RESERVATIONS)
            answered.wait()
            waiting, placed = self._jobs(config)
        quotas, licences = limits.Limits(), {}
        if waiting and config.enforces_limits:
            quotas = self._parse(limits.parse, "scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")
        if any(job.licences for job in waiting):
            licences = self._parse(parse_scontrol.free_licences, "scontrol", "--oneliner", "show", "licenses")
        return Cluster(
            config, partitions.result(), nodes.result(), waiting, placed, reservations.result(), quotas, licences
        )

    def glance(self, with_nodes: bool) -> Glance:
        lines = self.run("squeue", "--all", "--noheader", "--states=PENDING", "--format", "%F %Q %E").splitlines()
        # Held and dependent jobs are left out, so that they arrive when they are let go.
        fields = (line.split() for line in lines)
        jobs = frozenset(job[0] for job in fields if job[1:2] != ["0"] and job[2:] in ([], ["(null)"]))
        return Glance(jobs, self.run(*_SHOW_PARTITIONS) if with_nodes else "")

    def config(self) -> Config:
        return self._parse(parse_scontrol.config, "scontrol", "show", "config")

    def nodes(self) -> Mapping[str, Node]:
        return self._parse(self._parse_nodes, *_SHOW_NODES)

    def _parse_nodes(self, output: str) -> Mapping[str, Node]:
        return parse_nodes.nodes(output, self._nodes)

    def partition_features(self, config: Config, partition: str) -> tuple[str, ...] | None:
        try:
            return conf_file.partition_features(Path(config.path), config.cluster, partition)
        except OSError as error:
            raise SlurmError(f"cannot read {error.filename}: {error.strerror}") from None

    def create_future_nodes(self, names: Sequence[str], shape: Shape) -> None:
        cores = shape.cpus // shape.cpus_per_core
        sockets = 1 if cores % shape.sockets else shape.sockets  # cores kept for the system can leave an odd number
        fields = {
            "cpus": shape.cpus,
            "sockets": sockets,
            "corespersocket": cores // sockets,
            "threadspercore": shape.cpus_per_core,
            "realmemory": shape.memory,
            "tmpdisk": shape.tmp_disk,
            "state": "future",
        }
        if shape.features:
            fields["feature"] = ",".join(sorted(shape.features))
        if shape.gres:
            fields["gres"] = gres.spell(shape.gres)
        self._change("create", names, fields)

    def update_nodes(self, names: Sequence[str], **fields: str) -> None:
        self._change("update", names, fields)

    def delete_nodes(self, names: Sequence[str]) -> None:
        self._change("delete", names, {})

    def _change(self, verb: str, names: Sequence[str], fields: Mapping[str, object]) -> None:
        for start in range(0, len(names), _NAMES_PER_COMMAND):
            batch = ",".join(names[start : start + _NAMES_PER_COMMAND])
            self.run("scontrol", verb, f"nodename={batch}", *(f"{key}={value}" for key, value in fields.items()))

    def _jobs(self, config: Config) -> tuple[list[WaitingJob], list[PlacedJob]]:
        in_one_call = config.version >= parse_jobs.FIRST_WITH_EXCLUSIONS
        fields = len(parse_jobs.Row._fields) - (not in_one_call)
        # Without --states, squeue lists every job that has not ended, whatever its state is called.
        squeue = ("squeue", "--all", "--noheader")
        rows = self._parse(
            lambda output: self._rows.parse_all((record, fields) for record in parse_jobs.records(output)),
            *squeue,
            "--Format",
            parse_jobs.row_format(fields),
        )
        pending = [row for row in rows if row.State == "PENDING"]
        excluded: dict[str, str] = {}
        if pending and not in_one_call:
            excluded = self._parse(
                parse_jobs.exclusions, *squeue, "--states=PENDING", "--format", parse_jobs.EXCLUSIONS_FORMAT
            )
        try:
            known = self._look_up_node_limits(pending)
            waiting = self._waiting.parse_all(
                (row, known.get(row.JobID, int(row.MaxNodes)), excluded.get(row.JobID, row.ExcNodes)) for row in pending
            )
            return waiting, self._placed.parse_all(row for row in rows if row.State != "PENDING")
        except ValueError as error:
            raise SlurmError(f"cannot understand squeue: {error}") from None

    def _look_up_node_limits(self, pending: Sequence[parse_jobs.Row]) -> dict[str, int | None]:
        """Asks once about each unclear job, the first in line first. The others wait for a later read."""
        unclear = sorted(filter(parse_jobs.node_limit_is_unclear, pending), key=lambda row: -int(row.PriorityLong))
        keys = [(row.JobID, row.MaxNodes, row.NumTasks, row.cpus_per_task) for row in unclear]
        self._node_limits = {key: self._node_limits[key] for key in keys if key in self._node_limits}
        deadline = time.monotonic() + self._lookup_seconds
        for key in [key for key in keys if key not in self._node_limits]:
            if time.monotonic() > deadline:
                break
            marker = secrets.token_hex(8)
            try:
                output = self.run("scontrol", "--oneliner", "show", "job", key[0], time_format=f"%s-{marker}")
            except SlurmError as error:
                if "Invalid job id" in str(error):
                    continue
                raise
            self._node_limits[key] = parse_jobs.node_limit(output, marker)
        return {key[0]: limit for key, limit in self._node_limits.items()}

    def _parse(self, parser: Callable[[str], T], *command: str, answered: threading.Event | None = None) -> T:
        output = self.run(*command, answered=answered)
        try:
            return parser(output)
        except (ValueError, KeyError) as error:
            raise SlurmError(f"cannot understand {_title(command)}: {error!r}") from None

    def run(self, *command: str, time_format: str = "%s", answered: threading.Event | None = None) -> str:
        """Sets `answered` if the command soon begins to print."""
        environment = {**self._environment, "SLURM_TIME_FORMAT": time_format}
        try:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise SlurmError(f"cannot run {command[0]}: {error.strerror}; set slurm.bin-dir to its folder") from None
        with process:
            try:
                # Only briefly, since it may be blocked on a full pipe of warnings.
                if answered and process.stdout and select.select([process.stdout], [], [], _HEAD_START_SECONDS)[0]:
                    answered.set()
                output, complaints = process.communicate(timeout=_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                raise SlurmError(f"{_title(command)} gave no answer in {_TIMEOUT_SECONDS} s") from None
            finally:
                process.kill()
        if process.returncode:
            raise SlurmError(f"{_title(command)} failed: {' '.join((complaints or output).split())[:400]}")
        return output


def _title(command: Sequence[str]) -> str:
    return " ".join([word[:60] for word in command if not word.startswith("-") and word.isprintable()][:3])
