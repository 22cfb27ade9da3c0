"""The base of every action plugin that can change something. It prints the changes, with or without --diff."""

from __future__ import annotations

from typing import Any

from ansible import constants
from ansible.plugins.action import ActionBase

from ...module_utils._common.errors import RefusalError
from ...module_utils._common.libraries import naming_missing_libraries
from ...module_utils._common.outcome import failure_result


class Action(ActionBase):
    _supports_async = True

    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        """Overridden by an action that has work to do on the controller."""
        return self.run_module(self._task.args, task_vars)

    def run_module(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        wrap_async = bool(self._task.async_val)
        result: dict[str, Any] = self._execute_module(None, arguments, task_vars=task_vars, wrap_async=wrap_async)
        return result

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        try:
            with naming_missing_libraries():
                result = self.perform(task_vars or {})
        except (RefusalError, OSError) as error:
            result = {"failed": True, **failure_result(error)}
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        if result.get("changes") and not self._task.no_log:
            host = (task_vars or {})["inventory_hostname"]
            self._print(change_report(host, result["changes"], self._task.check_mode, bool(result.get("failed"))))
        return result

    def _print(self, text: str) -> None:
        read_by_a_program = "json" in constants.DEFAULT_STDOUT_CALLBACK  # type: ignore[attr-defined]
        self._display.display(text, constants.COLOR_CHANGED, stderr=read_by_a_program)  # type: ignore[attr-defined]


def change_report(host: str, changes: list[str], check_mode: bool = False, failed: bool = False) -> str:
    if check_mode:
        heading = f"A run without --check would make these changes on {host}:"
    else:
        heading = f"Changes on {host}{', before the failure' if failed else ''}:"
    return "\n".join([heading, *(f"  - {change}" for change in changes)])
