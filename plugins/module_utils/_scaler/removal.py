"""Removes the daemon from a master. Logs, servers and jobs stay."""

from __future__ import annotations

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from .._common.applier import Applier
from .._common.errors import RefusalError
from .._common.files import MANAGED, File, FileChanges, read_file
from .._common.outcome import Outcome
from .._common.process import run
from . import layout
from .layout import LAUNCHER, RUNTIME_DIR, SERVICE, UNIT
from .record import Record
from .versions import HOME

REMOVE_MARKS = "remove the scaler's placeholder nodes, drains and labels from Slurm, and its protection from servers"
_STATE_FILES = ("state.json", "status.json", "orders.json", "lock")


def remove(check_mode: bool) -> Outcome:
    outcome = Outcome()
    applier = Applier(outcome, check_mode)
    record = Record.load(outcome.warnings)
    if record.jar_command:
        outcome.warnings.append(
            "The role does not start the Java scaler again, because it buys servers. To go back to it, "
            f"enable the scaling group's policies and run: {record.jar_command}"
        )
    files: dict[Path, File | None] = {
        path: None for path in (UNIT, LAUNCHER) if (found := read_file(path)) and MANAGED in found.text
    }
    state_dir = _state_dir(record) if record.config else None

    with outcome.reported_on_failure():
        if UNIT in files:
            applier.apply(partial(run, "systemctl", "disable", "--now", SERVICE), f"stop and disable {SERVICE}")
        if state_dir:
            # The files are deleted only after this has worked, so that another run can finish the removal.
            applier.apply(lambda: outcome.details.update(released=record.remove_marks()), REMOVE_MARKS)
            applier.apply(partial(_delete_state, state_dir), f"delete the scaler's state in {state_dir}")
            files.update(layout.without_our_config(Path(record.config)))
        applier.write(FileChanges.plan(files))
        if UNIT in files:
            applier.apply(partial(run, "systemctl", "daemon-reload"))
        for folder in filter(Path.exists, (HOME, RUNTIME_DIR)):
            applier.apply(partial(shutil.rmtree, folder, ignore_errors=True), f"delete {folder}")
    return outcome


def _state_dir(record: Record) -> Path:
    heading = (
        "The scaler cannot be removed while its config or its program is damaged. "
        "Run the role with scaler_state=present to repair them, and then remove the scaler"
    )
    if not record.version.is_installed:
        raise RefusalError(f"{heading}:\n{record.version.path} is missing or incomplete.")
    return Path(record.version.require("check-config", Path(record.config), heading)["settings"]["daemon"]["state-dir"])


def _delete_state(folder: Path) -> None:
    with suppress(OSError):  # the folder may be read-only, or hold other people's files
        for name in _STATE_FILES:
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()
