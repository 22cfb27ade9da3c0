"""A deployment's instances: each is Microsoft's own inference server, running the uploaded score.py."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

from lab.workspace import ROOT, LabError

from .account import Json
from .store import Store

SERVER_PYTHON = ROOT / ".venv-aml/bin/python"

# By default, the server listens on every interface.
_LAUNCH = "from azureml_inference_server_http import amlserver as s; s.DEFAULT_HOST = '127.0.0.1'; s.run()"
# Places in /proc/PID/stat, after the program's name. The ticks include those of children that have ended.
_PARENT, _CPU_TICKS, _RESIDENT_PAGES = 1, slice(11, 15), 21


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float  # since the instance started
    memory_bytes: int


@dataclass
class Instances:
    folder: Path
    ports: list[int] = field(default_factory=list)
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)
    _workers: dict[int, list[int]] = field(default_factory=dict)  # by their server. Finding them reads all of /proc

    @classmethod
    def under(cls, parent: Path) -> Instances:
        return cls(Path(tempfile.mkdtemp(dir=parent, prefix="deployment-")))

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def start(self, deployment: Json, store: Store) -> bool:
        """True once every worker of every instance is up."""
        properties = deployment["properties"]
        code = properties["codeConfiguration"]
        store.download(code["codeId"], self.folder / "code")
        if properties.get("model"):
            store.download(properties["model"], self.folder / "model")
        variables = {
            "WORKER_PRELOAD": "true",  # one import for all workers, or a small machine takes minutes
            **properties["environmentVariables"],
            "HOME": str(self.folder),
            "AML_APP_ROOT": str(self.folder / "code"),
            "AZUREML_MODEL_DIR": str(self.folder / "model"),
        }
        workers = int(variables.get("WORKER_COUNT", 1))
        with ExitStack() as reservations, (self.folder / "log").open("ab") as log:
            self.ports = [_reserve_port(reservations) for _instance in range(deployment["sku"]["capacity"])]
            for port in self.ports:
                options = ["--entry_script", code["scoringScript"], "--port", str(port)]
                command = [str(SERVER_PYTHON), "-u", "-c", _LAUNCH, *options]
                self.processes.append(
                    subprocess.Popen(
                        command, cwd=self.folder / "code", env=variables, stdout=log, stderr=log, start_new_session=True
                    )
                )
            return all(_ready(process, port, workers) for process, port in zip(self.processes, self.ports))

    def worker_counts(self) -> list[int]:
        return [len(_children(process.pid)) for process in self.processes]

    def usage(self) -> list[Usage]:
        """For each instance. Each worker counts with the pages that it shares: Azure does not preload by default."""
        return [self._usage_of(process.pid) for process in list(self.processes)]

    def _usage_of(self, server: int) -> Usage:
        workers = [_status(pid) for pid in self._workers.get(server, [])]
        if not (workers and all(workers)):
            self._workers[server] = _children(server)
            workers = [_status(pid) for pid in self._workers[server]]
        statuses = [status for status in (_status(server), *workers) if status]
        ticks = sum(int(value) for status in statuses for value in status[_CPU_TICKS])
        pages = sum(int(status[_RESIDENT_PAGES]) for status in statuses)
        return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))

    def stop(self) -> None:
        """Kills the servers and their workers. A graceful stop can take longer than `lab down` waits."""
        while self.processes:
            process = self.processes.pop()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def require_server() -> None:
    if not SERVER_PYTHON.exists():
        raise LabError("Azure ML's inference server is not installed; run: make .venv-aml/ready")


def _reserve_port(reservations: ExitStack) -> int:
    """A server takes seconds to start. A socket that is bound but not listening keeps other labs off its port."""
    reservation = reservations.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return int(reservation.getsockname()[1])


def _status(pid: int) -> list[str]:
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def _children(parent: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
    return [pid for pid in pids if (status := _status(pid)) and status[_PARENT] == str(parent)]


def _ready(process: subprocess.Popen[bytes], port: int, workers: int) -> bool:
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.2)
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", "/")
            if connection.getresponse().status == 200 and len(_children(process.pid)) >= workers:
                return True
    return False
