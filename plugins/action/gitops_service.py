"""Uploads the program and the pinned requirements to the host, then runs the module there."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..plugin_utils._common.action import Action
from ..plugin_utils._gitops import program

_PINS = Path(__file__).resolve().parents[2] / "roles/gitops/files/requirements.txt"


class ActionModule(Action):
    TRANSFERS_FILES = True

    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments, shell = dict(self._task.args), self._connection._shell
        if arguments.get("state", "present") == "present":
            own_pins = arguments.get("requirements_file")
            pins = Path(self._find_needle("files", own_pins)) if own_pins else _PINS
            uploads = {"program": program.build(), "requirements": pins.read_bytes()}
            for name, content in uploads.items():
                arguments[name] = self._transfer_data(shell.join_path(shell.tmpdir, name), content)
            self._fixup_perms2((shell.tmpdir, *(arguments[name] for name in uploads)))
        return self.run_module(arguments, task_vars)
