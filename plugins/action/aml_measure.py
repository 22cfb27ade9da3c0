"""Measures from the controller, because a module can show nothing until it has ended."""

from __future__ import annotations

import contextlib
from typing import Any

from ..module_utils._aml import measure
from ..module_utils._aml.arm import Arm
from ..module_utils._aml.module import CREDENTIALS
from ..module_utils._aml.workspace import Credentials, Workspace
from ..module_utils._common.declared import parse
from ..plugin_utils._common.action import Action
from ..plugin_utils._common.role_spec import conform
from ..plugin_utils._common.variables import plain

_ARGUMENTS = {
    "workspace": {"type": "raw", "required": True},
    "credentials": {"type": "dict", "default": {}, "options": CREDENTIALS},
    "measurement": {"type": "raw", "required": True},
}


class ActionModule(Action):
    _requires_connection = False
    _supports_async = False

    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        options = conform(_ARGUMENTS, plain(self._task.args))
        measurement = parse(measure.Measurement, options["measurement"], "measurement")
        workspace = parse(Workspace, options["workspace"], "workspace")
        credentials = parse(Credentials, options["credentials"], "credentials")
        with contextlib.chdir(self._loader.get_basedir()):  # as a local module resolves relative paths
            outcome = measure.run(Arm(workspace, credentials), measurement, self._say, self._task.check_mode)
        self._say("\n".join(["", *outcome.details["summary"], ""]))
        for warning in outcome.warnings:
            self._display.warning(warning)
        return outcome.result()

    def _say(self, text: str) -> None:
        if not self._task.no_log:
            self._display.display(text)
