"""Stops the Java scaler, and starts it again if our daemon fails to start."""

from __future__ import annotations

import os
import shlex
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._common.errors import RefusalError
from .._common.process import run

_STOP_SECONDS = 15


@dataclass(frozen=True)
class Jar:
    pid: int
    folder: str
    command: tuple[str, ...]

    @classmethod
    def running_as(cls, pid: int) -> Jar:
        process = Path(f"/proc/{pid}")
        _name, *arguments = map(os.fsdecode, (process / "cmdline").read_bytes().rstrip(b"\0").split(b"\0"))
        return cls(pid, str((process / "cwd").readlink()), (str((process / "exe").readlink()), *arguments))

    @property
    def shell_line(self) -> str:
        return f"cd {shlex.quote(self.folder)} && nohup {shlex.join(self.command)} >/dev/null 2>&1 &"

    def stop(self) -> None:
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)
            deadline = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < deadline:
                if not Path(f"/proc/{self.pid}/exe").exists():
                    return
                time.sleep(0.2)
        raise RefusalError(f"The Java scaler, process {self.pid}, survived SIGKILL. Stop it, and run the role again.")

    def start(self) -> None:
        run("systemd-run", "--collect", f"--working-directory={self.folder}", "--", *self.command)
