"""Logs go to the journal and to scaler.log, which is rolled at midnight to scaler.yyyy-mm-dd.log."""

from __future__ import annotations

import logging
import os
import re
import stat
from contextlib import suppress
from datetime import date
from io import TextIOWrapper
from logging.handlers import TimedRotatingFileHandler
from pathlib import Path

log = logging.getLogger(__name__)

_SYSLOG_PRIORITY = {logging.INFO: 6, logging.WARNING: 4}
_ROLLED_NAME = re.compile(r"scaler\.(\d{4}-\d\d-\d\d)\.log")
# The Java scaler's logs have the same names, and are not ours to delete.
_OUR_LINE = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} [A-Z]+ ")


class DailyFile(TimedRotatingFileHandler):
    """Raises OSError when it cannot write."""

    def __init__(self, directory: Path, keep_days: int = 0) -> None:
        self._directory, self._keep_days = directory, keep_days
        _prune(directory, keep_days)  # first, since that may make room
        super().__init__(directory / "scaler.log", when="midnight", encoding="utf-8")
        self.namer = lambda name: str(directory / f"scaler.{name.rpartition('.')[2]}.log")
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))

    def emit(self, record: logging.LogRecord) -> None:
        if self.shouldRollover(record):
            _prune(self._directory, self._keep_days)
            self.doRollover()
        self.stream = self.stream or self._open()
        self.stream.write(self.format(record) + self.terminator)
        self.stream.flush()

    def _open(self) -> TextIOWrapper:
        # /data is often open to all users, and root must not write through a link that one of them left.
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o640)
        return open(descriptor, "a", encoding="utf-8", errors="backslashreplace")


def _prune(directory: Path, keep_days: int) -> None:
    if not keep_days:
        return
    for path in directory.glob("scaler.*.log"):
        with suppress(OSError, ValueError):
            match = _ROLLED_NAME.fullmatch(path.name)
            if match and (date.today() - date.fromisoformat(match[1])).days > keep_days and _is_ours(path):
                path.unlink()


def _is_ours(path: Path) -> bool:
    if not stat.S_ISREG(path.lstat().st_mode):
        return False
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return _OUR_LINE.match(file.read(64)) is not None


class _RetryingFile(logging.Handler):
    """A DailyFile whose disk may be full or read-only. Each line is another try."""

    def __init__(self, directory: Path, keep_days: int) -> None:
        super().__init__()
        self.write_error: str | None = None
        self._directory, self._keep_days = directory, keep_days
        self._file: DailyFile | None = None
        self._reporting = False

    def emit(self, record: logging.LogRecord) -> None:
        if self._reporting:
            return
        self.recover()
        try:
            if not self.write_error:
                self._write(record)
        except Exception:  # a fault in the line itself must not stop the daemon either
            self.handleError(record)

    def recover(self) -> None:
        note = "scaler.log can be written again; the missing lines are in `journalctl -u slurm-scaler`"
        if self.write_error and self._write(logging.makeLogRecord({"msg": note, "levelname": "INFO"})):
            self.write_error = None
            self._report(logging.INFO, note)

    def close(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()

    def _write(self, record: logging.LogRecord) -> bool:
        try:
            if not self._file:
                self._directory.mkdir(parents=True, exist_ok=True)
                self._file = DailyFile(self._directory, self._keep_days)
            self._file.emit(record)
        except OSError as error:
            self.close()
            is_new = not self.write_error
            self.write_error = (
                f"cannot write {self._directory / 'scaler.log'}: {error.strerror}; see `journalctl -u slurm-scaler`"
            )
            if is_new:
                self._report(logging.WARNING, self.write_error)
            return False
        return True

    def _report(self, level: int, message: str) -> None:
        """Logs to the other handlers only."""
        self._reporting = True
        try:
            log.log(level, "%s", message)
        finally:
            self._reporting = False


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"<{_SYSLOG_PRIORITY.get(record.levelno, 3)}>{super().format(record)}"


def to_console() -> None:
    handler = logging.StreamHandler()
    under_systemd = "JOURNAL_STREAM" in os.environ
    handler.setFormatter(_JournalFormatter() if under_systemd else logging.Formatter("%(levelname)s %(message)s"))
    logging.getLogger(__package__).addHandler(handler)
    logging.getLogger(__package__).setLevel(logging.INFO)


def to_file(directory: Path, keep_days: int = 90) -> None:
    """Never fails. With `keep_days` of 0, no old log is deleted."""
    logger = logging.getLogger(__package__)
    for earlier in _files():
        logger.removeHandler(earlier)
        earlier.close()
    logger.addHandler(_RetryingFile(directory, keep_days))


def write_error() -> str | None:
    """Why the log file cannot be written at present."""
    for handler in _files():
        handler.acquire()
        try:
            handler.recover()  # a quiet daemon may have no line to try with for hours
            return handler.write_error
        finally:
            handler.release()
    return None


def _files() -> list[_RetryingFile]:
    return [handler for handler in logging.getLogger(__package__).handlers if isinstance(handler, _RetryingFile)]
