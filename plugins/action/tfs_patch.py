"""Passes the logger's source, which only the controller has, to the module."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._common.action import Action
from ..plugin_utils._tfs.inventory import logger_source


class ActionModule(Action):
    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        return self.run_module({**self._task.args, "logger_source": logger_source()}, task_vars)
