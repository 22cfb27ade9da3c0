"""Only one scaler runs on a host. Between hosts, a lease in Slurm sees to it."""

from __future__ import annotations

import fcntl
import hashlib
import logging
import math
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import ScalerError

log = logging.getLogger(__name__)

# In memory, so it can be written when no disk can. The service's unit makes it.
RUNTIME_DIR = Path("/run/slurm-scaler")

_LOCK = "lock"
_ATTEMPTS = 5
_RETRY_SECONDS = 1
_JAR_WATCH_SECONDS = 60


@contextmanager
def sole_scaler(state_dir: Path) -> Iterator[None]:
    """Earlier versions know only the lock in the state's folder. The spare one serves while that cannot be made."""
    lock, spare = state_dir / _LOCK, _spare_lock(state_dir)
    with ExitStack() as held:
        has_spare = spare.parent.is_dir() and _take(spare, held) is None
        if error := _take(lock, held):
            if not has_spare and _take(spare, held):
                raise ScalerError(f"cannot lock {lock} or {spare}, so a second scaler could start: {error.strerror}")
            log.warning("cannot lock %s (%s); %s stands in until that is possible", lock, error.strerror, spare)
            held.enter_context(_taking_later(lock))
        yield


def is_running(state_dir: Path) -> bool:
    with suppress(PermissionError):
        if _is_held(_spare_lock(state_dir)):
            return True
    return _is_held(state_dir / _LOCK)


def _spare_lock(state_dir: Path) -> Path:
    return RUNTIME_DIR / f"{_LOCK}-{hashlib.sha256(os.fsencode(state_dir.resolve())).hexdigest()[:8]}"


def _is_held(path: Path) -> bool:
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def _take(path: Path, held: ExitStack) -> OSError | None:
    """Returns why the file cannot be locked. Raises if another scaler has it."""
    try:
        with ExitStack() as opened:
            descriptor = _open(path)
            opened.callback(os.close, descriptor)
            _lock(descriptor)
            held.push(opened.pop_all())
    except OSError as error:
        return error
    with suppress(OSError):  # the process ID only makes a refusal clearer
        os.ftruncate(descriptor, 0)
        os.write(descriptor, b"%d\n" % os.getpid())
    return None


def _open(path: Path) -> int:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o640)
    except OSError:
        with suppress(OSError):
            return os.open(path, os.O_RDONLY)  # enough for a lock on a read-only disk
        raise


def _lock(descriptor: int) -> None:
    # `scaler status` holds the lock for an instant in order to test it.
    for _attempt in range(_ATTEMPTS):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.05)
    pid = os.read(descriptor, 20).strip()
    is_known = pid.isdigit() and Path(f"/proc/{int(pid)}").exists()  # a read-only disk keeps an earlier holder's
    holder = f" as process {int(pid)}" if is_known else ""
    raise ScalerError(f"another scaler is running{holder}; stop it first")


@contextmanager
def _taking_later(lock: Path) -> Iterator[None]:
    leaving = threading.Event()

    def keep_trying(held: ExitStack) -> None:
        try:
            while not leaving.wait(_RETRY_SECONDS):
                if _take(lock, held) is None:
                    log.info("%s is locked now", lock)
                    return
        except ScalerError as rival:  # an earlier version, which started the moment that the disk let it
            log.warning("stopping, because %s", rival)
            os.kill(os.getpid(), signal.SIGTERM)

    with ExitStack() as held:
        thread = threading.Thread(target=keep_trying, args=(held,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            leaving.set()
            thread.join()


def running_jar(proc: Path = Path("/proc")) -> int | None:
    """The process ID of the Java scaler, which its manual starts as root."""
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):  # it may end while we look
            words = (process / "cmdline").read_bytes().split(b"\0")
            is_jar = words[0].endswith(b"java") and any(
                re.fullmatch(rb"(.*/)?scaler[^/]*\.jar", word) for word in words
            )
            if is_jar and process.stat().st_uid in (0, os.getuid()):
                return int(process.name)
    return None


class JarWatch:
    """Notices a jar that someone starts later. Reading all of /proc is not cheap, so it looks once a minute."""

    def __init__(self) -> None:
        self._looked_at = -math.inf
        self._pid: int | None = None

    def __call__(self) -> str | None:
        if time.monotonic() - self._looked_at >= _JAR_WATCH_SECONDS:
            self._looked_at, self._pid = time.monotonic(), running_jar()
        return f"the Java scaler (process {self._pid})" if self._pid else None
