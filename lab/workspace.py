"""Where a lab keeps its files, and which processes it has started."""

from __future__ import annotations

import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("LAB_CACHE") or Path.home() / ".cache" / "mlfleet-lab")
_PORTS = range(20000, 30000)
_MAX_COMMAND_SECONDS = 1800  # enough to build an image on a busy machine


class LabError(Exception):
    pass


def say(message: str) -> None:
    print(message, flush=True)


def run(*command: str | Path, stdin: str = "", env: dict[str, str] | None = None) -> str:
    line = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command,
            input=stdin,
            env={**os.environ, **(env or {})},
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
            timeout=_MAX_COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise LabError(f"{line} did not end within {_MAX_COMMAND_SECONDS} s") from None
    if done.returncode:
        raise LabError(f"{line} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def tool(name: str) -> Path:
    """A command of the virtual environment that we run in."""
    return Path(sys.executable).with_name(name)


def free_ports(count: int) -> list[int]:
    """For programs that bind them later, so nobody else may take them meanwhile.

    They lie below the range from which the kernel gives out ports, and all labs take turns through one counter.
    """
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "next-port").open("a+") as counter:
        fcntl.flock(counter, fcntl.LOCK_EX)
        counter.seek(0)
        first = int(counter.read() or 0) % len(_PORTS)
        ports = list(islice(filter(_is_free, chain(_PORTS[first:], _PORTS[:first])), count))
        counter.truncate(0)
        counter.write(str(_PORTS.index(ports[-1]) + 1))
    return ports


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 240, interval: float = 0.3) -> T:
    """The limit only ends a wait that would never end, so it allows for a busy machine."""
    deadline = time.monotonic() + seconds
    while True:
        if result := probe():
            return result
        if time.monotonic() > deadline:
            raise LabError(f"gave up after {seconds:g} s waiting for {what}")
        time.sleep(interval)


@dataclass(frozen=True)
class Workspace:
    """Labs of different names can run side by side."""

    name: str

    @classmethod
    def current(cls) -> Workspace:
        name = os.environ.get("LAB_NAME") or "lab"
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
            raise LabError(f"LAB_NAME is {name!r}; use lower-case letters, digits and hyphens")
        return cls(name)

    @property
    def path(self) -> Path:
        return ROOT / ".lab" / self.name

    @property
    def facts(self) -> dict[str, Any]:
        """Addresses and the like, which inventories/lab reads too."""
        try:
            facts: dict[str, Any] = json.loads((self.path / "facts.json").read_text())
        except FileNotFoundError:
            return {}
        return facts

    def record(self, **facts: Any) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / "facts.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (self.path / "facts.new").write_text(json.dumps({**self.facts, **facts}, indent=2))
            (self.path / "facts.new").replace(self.path / "facts.json")

    def start_process(self, name: str, command: Sequence[str | Path]) -> None:
        with (self.path / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env={**os.environ, "LAB_NAME": self.name},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.path / f"{name}.pid").write_text(f"{process.pid} {process_start(process.pid)}")

    def stop_processes(self) -> None:
        for pid_file in sorted(self.path.glob("*.pid"), key=lambda path: -path.stat().st_mtime_ns):
            self.stop_process(pid_file.stem)

    def stop_process(self, name: str) -> None:
        pid_file = self.path / f"{name}.pid"
        if pid_file.exists():
            pid, started_at = pid_file.read_text().split()
            _stop(int(pid), started_at)
            pid_file.unlink()


def _stop(pid: int, started_at: str) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        if process_start(pid) == started_at:  # else the ID has passed to another process
            with suppress(ProcessLookupError, LabError):
                os.kill(pid, signal_number)
                wait_for(f"process {pid} to end", lambda: process_start(pid) != started_at, 20)


def process_start(pid: int) -> str | None:
    """With its ID, this tells a process from any later one. None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else fields[19]
