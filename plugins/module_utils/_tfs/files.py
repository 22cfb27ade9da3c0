"""Files and folders of whoever runs the module, who with rootless Podman is not root."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._common.files import File


def own_file(content: bytes, mode: int = 0o644) -> File:
    return File(content, mode, os.geteuid(), os.getegid())


def make_folder(path: Path, mode: int = 0o755) -> Path:
    """Whatever the umask. A folder that exists keeps its mode."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode)
        path.chmod(mode)
    return path


def sha256(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes runs that overlap take turns."""
    with (make_folder(folder) / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
