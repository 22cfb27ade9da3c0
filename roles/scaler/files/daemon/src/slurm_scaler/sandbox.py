"""The service has its own copy of the mounts. A mount that was read-only at its start stays so until a restart."""

from __future__ import annotations

import logging
import os
import re
import signal
import threading
import time
from pathlib import Path

log = logging.getLogger(__name__)

_OUR_MOUNTS, _HOSTS_MOUNTS = Path("/proc/self/mountinfo"), Path("/proc/1/mountinfo")
_POLL_SECONDS = 5


def restart_once_writable(*folders: Path) -> None:
    """Stops the daemon, for systemd to start again, when the host can write in a folder and the service cannot."""
    if read_only := [folder.resolve() for folder in folders if _is_read_only(folder.resolve(), _HOSTS_MOUNTS)]:
        threading.Thread(target=_watch, args=(read_only,), daemon=True).start()


def _watch(folders: list[Path]) -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        for folder in folders:
            if _is_read_only(folder, _HOSTS_MOUNTS) is False and _is_read_only(folder, _OUR_MOUNTS):
                log.info("restarting, because %s can be written again", folder)
                os.kill(os.getpid(), signal.SIGTERM)
                return


def _is_read_only(folder: Path, mountinfo: Path) -> bool | None:
    try:
        rows = [line.split(b" ") for line in mountinfo.read_bytes().splitlines()]
    except OSError:
        return None
    # A row has the mount point fifth, then the mount's options; the file system's come last. Later rows lie on top.
    mounts = {_unescaped(row[4]): b"ro" in (*row[5].split(b","), *row[-1].split(b",")) for row in rows}
    return next((mounts[path] for path in (folder, *folder.parents) if path in mounts), None)


def _unescaped(path: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path)))
