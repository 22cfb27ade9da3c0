"""The logger's files: its settings, its status and its logs."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import MANAGED, read_file
from .site import Logging

_FRESH_SECONDS = 10  # the logger writes its status every second


def config_files(logging: Logging) -> dict[str, bytes]:
    options = "".join(f"{key}={value}\n" for key, value in {"match_on": logging.match_on, **logging.options}.items())
    return {
        "logger.properties": f"# {MANAGED}\n{options}".encode(),
        "TfsModel.properties": logging.sampling.text.encode(),
    }


def status(folder: Path) -> dict[str, Any] | None:
    """None unless a logger is writing it now."""
    file = read_file(folder / "status.json")
    try:
        found: dict[str, Any] = json.loads(file.content if file else b"")
    except ValueError:
        return None
    age = datetime.now(timezone.utc) - datetime.fromisoformat(found["time"])
    return found if age.total_seconds() < _FRESH_SECONDS else None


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
        raise RefusalError(f"{folder} is not a folder; name a server's log folder, such as /var/log/tfs-logging/rank")
    if days < 0:
        raise RefusalError(f"days is {days}; give a number of daily files, or 0 for all")
    next(folder.iterdir(), None)  # glob would take a folder that we may not read for an empty one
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
