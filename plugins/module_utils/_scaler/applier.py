"""Lists each change once it is made, so that the list is also right after a failure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from .._common.files import FileChanges, write_file
from .._common.outcome import Outcome
from .._common.systemd import Installation


@dataclass(frozen=True)
class Applier:
    outcome: Outcome
    check_mode: bool  # only list the changes

    def apply(self, action: Callable[[], object], *changes: str) -> None:
        if not self.check_mode:
            action()
        self.outcome.changes += changes

    def write(self, files: FileChanges) -> None:
        for change, (path, file) in zip(files.changes, files.after.items()):
            self.apply(partial(write_file, path, file), change)

    def install(self, installation: Installation) -> None:
        self.write(installation.files)
        units = replace(installation, files=FileChanges({}, {}))
        self.apply(units.apply, *units.changes)
