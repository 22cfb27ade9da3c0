"""Calls the cloud from the controller, whichever host the task is for."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._outcome import RefusalError, naming_missing_libraries
from ..plugin_utils._scaler_cloud import STATES, site
from ..plugin_utils._variables import plain

_ARGUMENTS = {
    "state": {"type": "str", "choices": STATES, "default": "present"},
    "cloud": {"type": "raw", "required": True},
    "config": {"type": "raw", "required": True},
}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        options = plain(self.validate_argument_spec(_ARGUMENTS)[1])
        try:
            with naming_missing_libraries():
                outcome = site(options["cloud"], options["config"]).converge(options["state"], self._task.check_mode)
        except RefusalError as refusal:
            return {"failed": True, "msg": str(refusal), **refusal.details}
        for warning in outcome.warnings:
            self._display.warning(warning)
        diff = {"diff": outcome.diffs} if self._task.diff and outcome.diffs else {}
        return {"changed": bool(outcome.changes), "changes": outcome.changes, **diff, **outcome.details}
