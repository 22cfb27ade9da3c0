"""Files, commands and systemd on a managed host."""

from __future__ import annotations

import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .outcome import RefusalError

MANAGED = "Managed by Ansible (mlfleet.ops). Changes made here are undone by the next run."


@dataclass(frozen=True)
class File:
    content: bytes = field(repr=False)
    mode: int = 0o644
    uid: int = 0
    gid: int = 0

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


def read(path: Path) -> File | None:
    try:
        status = path.stat()
        return File(path.read_bytes(), stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)
    except FileNotFoundError:
        return None


def write(path: Path, file: File | None) -> None:
    """Replaces the file in one step, or with None deletes it. A folder that exists keeps its mode."""
    if file is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Made in its own folder, so that it gets that folder's SELinux label and is private until it is whole.
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(file.content)
            stream.flush()
            os.fchown(descriptor, file.uid, file.gid)
            os.fchmod(descriptor, file.mode)
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def run(*command: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if check and done.returncode:
        raise RefusalError(f"{' '.join(map(str, command[:4]))} failed: {(done.stderr or done.stdout).strip()[-2000:]}")
    return done


def unit_state(unit: str) -> dict[str, str]:
    properties = "LoadState,ActiveState,SubState,UnitFileState,MainPID,ExecStart,NeedDaemonReload"
    lines = run("systemctl", "show", f"--property={properties}", unit).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def unit_word(value: str | Path, in_command: bool = False) -> str:
    """One word of a unit file, in which nothing is expanded."""
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n")
    return '"{}"'.format(escaped.replace("$", "$$") if in_command else escaped)


@contextmanager
def task_scratch(task_folder: Path) -> Iterator[Path]:
    """Ansible clears a task's folder as the user who logged in, who cannot delete what root has put in a subfolder."""
    with tempfile.TemporaryDirectory(dir=task_folder) as scratch:
        yield Path(scratch)
