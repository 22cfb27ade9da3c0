"""Logs go to the journal and to scaler.log, which is rolled at midnight to scaler.yyyy-mm-dd.log."""

from __future__ import annotations

import logging
import os
from io import TextIOWrapper
from logging.handlers import TimedRotatingFileHandler
from pathlib import Path

_SYSLOG_PRIORITY = {logging.INFO: 6, logging.WARNING: 4}


class DailyFile(TimedRotatingFileHandler):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "scaler.log", when="midnight", encoding="utf-8")
        self.namer = lambda name: str(directory / f"scaler.{name.rpartition('.')[2]}.log")
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))

    def _open(self) -> TextIOWrapper:
        # /data is often open to all users, and root must not write through a link that one of them left.
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o640)
        return open(descriptor, "a", encoding="utf-8")


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"<{_SYSLOG_PRIORITY.get(record.levelno, 3)}>{super().format(record)}"


def to_console() -> None:
    handler = logging.StreamHandler()
    under_systemd = "JOURNAL_STREAM" in os.environ
    handler.setFormatter(_JournalFormatter() if under_systemd else logging.Formatter("%(levelname)s %(message)s"))
    logging.getLogger(__package__).addHandler(handler)
    logging.getLogger(__package__).setLevel(logging.INFO)


def to_file(directory: Path) -> None:
    logging.getLogger(__package__).addHandler(DailyFile(directory))
