"""The lock and the log, when a disk is full or read-only."""

import errno
import fcntl
import logging
import os
import signal
import threading
import time
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from slurm_scaler import exclusion, logs, sandbox
from slurm_scaler.errors import ScalerError

log = logging.getLogger("slurm_scaler.test")
OUR_LINE = "2025-03-09T12:00:00+0800 INFO started\n"
FAULTS = pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EDQUOT, errno.EROFS], ids=errno.errorcode.get)


class Disk:
    """A folder in which nothing can be made or written while `fault` is set. /dev/full takes the writes."""

    def __init__(self, path, monkeypatch):
        self.path, self.fault = path, None
        path.mkdir()
        real_open, real_mkdir = os.open, Path.mkdir

        def opening(file, flags, *rest, **options):
            if self._fails(file) and flags & (os.O_WRONLY | os.O_RDWR):
                if self.fault == errno.EROFS or not Path(file).exists():
                    raise OSError(self.fault, os.strerror(self.fault))
                if flags & os.O_APPEND:
                    return real_open("/dev/full", os.O_WRONLY)
            return real_open(file, flags, *rest, **options)

        def making(folder, *rest, **options):
            if self._fails(folder) and not folder.exists():
                raise OSError(self.fault, os.strerror(self.fault))
            real_mkdir(folder, *rest, **options)

        monkeypatch.setattr(os, "open", opening)
        monkeypatch.setattr(Path, "mkdir", making)

    def _fails(self, file):
        return self.fault and Path(file).is_relative_to(self.path)


@pytest.fixture
def disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(exclusion, "RUNTIME_DIR", tmp_path / "run")
    monkeypatch.setattr(exclusion, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(logging.getLogger("slurm_scaler"), "handlers", [])
    caplog.set_level(logging.INFO, "slurm_scaler")
    yield Disk(tmp_path / "disk", monkeypatch)
    for handler in logging.getLogger("slurm_scaler").handlers:
        handler.close()


@contextmanager
def first_version(state_dir):
    """How the first version locks."""
    with (state_dir / "lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@FAULTS
@pytest.mark.parametrize("present", ["nothing", "the folder", "the lock"])
@pytest.mark.parametrize("under_systemd", [False, True])
def test_one_scaler_starts_and_no_second(disk, fault, present, under_systemd):
    state_dir = disk.path / "state"
    if present != "nothing":
        state_dir.mkdir()
    if present == "the lock":
        (state_dir / "lock").write_text("99999999\n")
    if under_systemd:
        exclusion.RUNTIME_DIR.mkdir()
    disk.fault = fault
    assert not exclusion.is_running(state_dir)
    with exclusion.sole_scaler(state_dir):
        assert exclusion.is_running(state_dir)
        assert not exclusion.is_running(disk.path / "another")
        refusal = rf"another scaler is running( as process {os.getpid()})?;"
        with pytest.raises(ScalerError, match=refusal), exclusion.sole_scaler(state_dir):
            pass
    assert not exclusion.is_running(state_dir)


@FAULTS
def test_a_running_first_version_keeps_us_out(disk, fault):
    with first_version(disk.path):
        disk.fault = fault
        assert exclusion.is_running(disk.path)
        with pytest.raises(ScalerError, match="another scaler is running"), exclusion.sole_scaler(disk.path):
            pass


def test_the_lock_that_the_first_version_knows_is_taken_once_the_disk_allows(disk, caplog):
    disk.fault = errno.ENOSPC
    with exclusion.sole_scaler(disk.path):
        disk.fault = None
        wait_until(lambda: "is locked now" in caplog.text)
        with pytest.raises(BlockingIOError), first_version(disk.path):
            pass
    assert caplog.text.count("cannot lock") == 1
    assert not exclusion.is_running(disk.path)


def test_we_stop_if_the_first_version_gets_that_lock_before_us(disk, monkeypatch):
    stopped, allowed, real_open = threading.Event(), threading.Event(), exclusion._open
    monkeypatch.setattr(os, "kill", lambda *sent: sent == (os.getpid(), signal.SIGTERM) and stopped.set())
    disk.fault = errno.ENOSPC
    with exclusion.sole_scaler(disk.path):
        monkeypatch.setattr(exclusion, "_open", lambda path: allowed.wait(30) and real_open(path))
        with first_version(disk.path):
            allowed.set()
            assert stopped.wait(30)


def test_with_no_lock_at_all_nothing_starts(disk, monkeypatch):
    monkeypatch.setattr(exclusion, "RUNTIME_DIR", disk.path / "run")
    disk.fault = errno.EROFS
    with pytest.raises(ScalerError, match="a second scaler could start"), exclusion.sole_scaler(disk.path):
        pass


@FAULTS
@pytest.mark.parametrize("present", ["nothing", "the folder", "today's log", "yesterday's log"])
def test_a_log_that_cannot_be_written_is_reported_once_and_resumes(disk, fault, present, caplog, capsys):
    file = disk.path / "logs" / "scaler.log"
    if present != "nothing":
        file.parent.mkdir()
    if present.endswith("log"):
        file.write_text(OUR_LINE)
    if present == "yesterday's log":
        os.utime(file, (time.time() - 86400,) * 2)
    disk.fault = fault
    logs.to_file(file.parent)
    for number in range(3):
        log.info("lost %d", number)
        assert logs.write_error().startswith(f"cannot write {file}: ")
    assert (caplog.text.count("cannot write"), caplog.text.count("lost"), capsys.readouterr().err) == (1, 3, "")

    disk.fault = None
    assert logs.write_error() is None
    log.info("kept \udcff")
    note, line = file.read_text().splitlines()[-2:]
    assert ("can be written again" in note, line.endswith(r"INFO kept \udcff")) == (True, True)
    assert caplog.text.count("can be written again") == 1
    caplog.clear()


def test_a_link_in_the_logs_place_stops_only_the_log(disk):
    (disk.path / "scaler.log").symlink_to(disk.path / "elsewhere")
    logs.to_file(disk.path)
    log.info("started")
    assert ("symbolic links" in logs.write_error(), (disk.path / "elsewhere").exists()) == (True, False)


def test_the_daemon_restarts_when_only_its_sandbox_is_still_read_only(tmp_path, monkeypatch):
    def mounts(options, file_system):
        return f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 8:2 / /my\\040data {options} - ext4 /dev/b {file_system}\n"

    ours, hosts, sent = tmp_path / "ours", tmp_path / "hosts", []
    ours.write_text(mounts("ro,nosuid", "rw"))
    views = iter([mounts("ro", "ro"), mounts("rw", "ro,errors=remount-ro"), mounts("rw", "rw,errors=remount-ro")])
    monkeypatch.setattr(sandbox, "_OUR_MOUNTS", ours)
    monkeypatch.setattr(sandbox, "_HOSTS_MOUNTS", hosts)
    monkeypatch.setattr(sandbox, "time", SimpleNamespace(sleep=lambda _seconds: hosts.write_text(next(views))))
    monkeypatch.setattr(os, "kill", lambda *arguments: sent.append(arguments))
    sandbox._watch([Path("/my data/state")])
    assert (sent, list(views)) == ([(os.getpid(), signal.SIGTERM)], [])

    threads = threading.active_count()
    sandbox.restart_once_writable(Path("/my data/state"))  # or it would restart without end
    assert threading.active_count() <= threads


def rolled(folder, days_ago):
    return folder / f"scaler.{date.today() - timedelta(days_ago)}.log"


@pytest.mark.parametrize(("keep_days", "deleted"), [(90, [91, 400]), (1, [90, 91, 400]), (0, [])])
def test_only_our_own_old_logs_are_pruned(disk, keep_days, deleted):
    names = ("scaler.2020-01-01.log.gz", "scaler.2020-13-01.log", "scaler.notes.log", "other.2020-01-01.log")
    for path in (*(rolled(disk.path, days) for days in (1, 90, 91, 400)), *(disk.path / name for name in names)):
        path.write_text(OUR_LINE)
    rolled(disk.path, 500).write_text("2024-01-01 12:00:00.000 [main] INFO the Java scaler's\n")
    rolled(disk.path, 501).symlink_to(disk.path / "scaler.notes.log")
    rolled(disk.path, 502).mkdir()
    before = set(disk.path.iterdir())
    logs.to_file(disk.path, keep_days)
    log.info("started")
    assert before - set(disk.path.iterdir()) == {rolled(disk.path, days) for days in deleted}


def test_a_daemon_that_runs_on_prunes_at_midnight(disk):
    handler = logs.DailyFile(disk.path, keep_days=90)
    handler.emit(logging.makeLogRecord({"msg": "old", "levelname": "INFO"}))
    rolled(disk.path, 91).write_text((disk.path / "scaler.log").read_text())
    handler.rolloverAt = int(time.time())
    handler.emit(logging.makeLogRecord({"msg": "new", "levelname": "INFO"}))
    handler.close()
    assert (rolled(disk.path, 91).exists(), len(list(disk.path.iterdir()))) == (False, 2)
