"""Hands the logger's source, which only the controller has, to the module."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils._tfs.inventory import logger_source


class ActionModule(ActionBase):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = {**self._task.args, "logger_source": logger_source()}
        try:
            result: dict[str, Any] = self._execute_module("mlfleet.ops.tfs_patch", arguments, task_vars=task_vars)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return result
