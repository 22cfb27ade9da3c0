"""Brings the program and the pins of its environment to the host, then runs the module there."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils._gitops import program

_PINS = Path(__file__).resolve().parents[2] / "roles/gitops/files/requirements.txt"


class ActionModule(ActionBase):
    TRANSFERS_FILES = True

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = dict(self._task.args)
        shell = self._connection._shell
        try:
            if arguments.get("state", "present") == "present":
                own_pins = arguments.get("requirements_file")
                pins = Path(self._find_needle("files", own_pins)) if own_pins else _PINS
                uploads = {"program": program.build(), "requirements": pins.read_bytes()}
                for name, content in uploads.items():
                    arguments[name] = self._transfer_data(shell.join_path(shell.tmpdir, name), content)
                self._fixup_perms2((shell.tmpdir, *(arguments[name] for name in uploads)))
            result: dict[str, Any] = self._execute_module("mlfleet.ops.gitops_service", arguments, task_vars=task_vars)
        finally:
            self._remove_tmp_path(shell.tmpdir)
        return result
