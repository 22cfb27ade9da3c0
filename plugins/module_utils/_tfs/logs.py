"""The logger's files: its settings, its status and its logs."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from .._common import records
from .._common.errors import RefusalError
from .._common.files import MANAGED, File, FileChanges
from .settings import HostSettings, Logging

_FRESH_SECONDS = 10  # the logger writes its status every second


def config_files(logging: Logging) -> dict[str, bytes]:
    options = "".join(f"{key}={value}\n" for key, value in {"match_on": logging.match_on, **logging.options}.items())
    return {
        "logger.properties": f"# {MANAGED}\n{options}".encode(),
        "TfsModel.properties": logging.sampling.text.encode(),
    }


def plan_config(settings: HostSettings) -> FileChanges:
    files = config_files(settings.logging) if settings.logging and settings.present else {}
    return FileChanges.plan({settings.config_folder / name: File(content) for name, content in files.items()})


@dataclass(frozen=True)
class Status:
    time: str
    one_in: dict[str, int]
    unmatched: list[str]
    problems: list[str]


def status(folder: Path) -> Status | None:
    """None unless a logger is writing it now."""
    found = records.load_if_intact(Status, folder / "status.json")
    with suppress(ValueError):
        if found and time.time() - datetime.fromisoformat(found.time).timestamp() < _FRESH_SECONDS:
            return found
    return None


def log_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("predictions-????-??-??.jsonl"))


@dataclass
class _Model:
    errors: int = 0
    calls: float = 0
    latencies: list[float] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        ordered = sorted(self.latencies)
        ranks = {f"p{rank}": ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 90, 99)}
        counts = {"lines": len(ordered), "errors": self.errors, "estimated_calls": round(self.calls)}
        return {**counts, "latency_ms": {**ranks, "max": ordered[-1]}}


def summarise(folder: Path, days: int) -> dict[str, Any]:
    if not folder.is_dir():
        raise RefusalError(f"{folder} is not a folder. Set path to a log folder, such as /var/log/tfs-logging/rank.")
    if days < 0:
        raise RefusalError(f"days is {days}. Set it to the number of daily log files to read, or to 0 for all.")
    next(folder.iterdir(), None)  # raises if we may not read the folder, which glob would treat as empty
    files = log_files(folder)[-days:]
    models: dict[str, _Model] = defaultdict(_Model)
    unreadable = 0
    for path in files:
        with path.open("rb") as lines:
            for line in lines:
                try:
                    record = json.loads(line)
                    name, failed = str(record["model"]), record["status"] != "ok"
                    latency, calls = float(record["latency_ms"]), 1 / record["sampling_rate"]
                except (ValueError, KeyError, TypeError, ZeroDivisionError):
                    unreadable += 1
                    continue
                model = models[name]
                model.errors += failed
                model.calls += calls
                model.latencies.append(latency)
    return {
        "files": [str(path) for path in files],
        "models": {name: model.summary() for name, model in sorted(models.items())},
        "unreadable_lines": unreadable,
    }
