"""Takes the daemon off a master. Logs, servers and jobs stay."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from .._common.files import MANAGED, File, read_file, write_file
from .._common.outcome import Outcome
from .._common.process import run
from . import layout
from .layout import LAUNCHER, RUNTIME_DIR, SERVICE, UNIT, Record
from .releases import HOME

_STATE_FILES = ("state.json", "status.json", "orders.json", "lock")


def remove(check_mode: bool) -> Outcome:
    record = Record.load()
    files: dict[Path, File | None] = {
        path: None for path in (UNIT, LAUNCHER) if (found := read_file(path)) and MANAGED in found.text
    }
    outcome = Outcome([f"stop and disable {SERVICE}"] * (UNIT in files))
    if record.config:
        outcome.changes.append("take our placeholders, drains, labels and protection away")
        files.update(layout.without_our_config(Path(record.config)))
    outcome.changes += [
        f"{'restore' if file else 'delete'} {path}" for path, file in files.items() if file or path.exists()
    ]
    outcome.changes += [f"delete {HOME}"] * HOME.exists()
    if record.jar_command:  # not started unasked, since it spends money
        outcome.warnings.append(f"To hand back to the Java scaler, enable its policies and run: {record.jar_command}")
    if check_mode or not outcome.changes:
        return outcome

    if record.config:
        outcome.details["released"] = _release(record, stop_service=UNIT in files)
    elif UNIT in files:
        run("systemctl", "disable", "--now", SERVICE)
    for path, file in files.items():
        write_file(path, file)
    run("systemctl", "daemon-reload")
    for folder in (HOME, RUNTIME_DIR):
        shutil.rmtree(folder, ignore_errors=True)
    return outcome


def _release(record: Record, stop_service: bool) -> list[str]:
    """Everything stays installed unless this succeeds, so that another run can finish it."""
    config = Path(record.config)
    heading = "The scaler needs its config in order to clean up; run with scaler_state=present first"
    state_dir = Path(record.installed.require("check-config", config, heading)["settings"]["daemon"]["state-dir"])
    if stop_service:
        run("systemctl", "disable", "--now", SERVICE)
    heading = "The scaler is stopped, but could not clean up; run again once this is mended"
    done: list[str] = record.installed.require("release", config, heading)["done"]
    with suppress(OSError):  # it may be read-only, or hold other people's files
        for name in _STATE_FILES:
            (state_dir / name).unlink(missing_ok=True)
        state_dir.rmdir()
    return done
