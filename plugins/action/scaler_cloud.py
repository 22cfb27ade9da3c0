"""Asks the master which cluster it belongs to, then calls the cloud from the controller."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._common.errors import RefusalError
from ..module_utils._common.libraries import naming_missing_libraries
from ..plugin_utils._common.variables import plain
from ..plugin_utils._scaler.cloud import STATES, site

_ARGUMENTS = {
    "state": {"type": "str", "choices": STATES, "default": "present"},
    "cloud": {"type": "raw", "required": True},
    "config": {"type": "raw", "required": True},
    "cluster": {"type": "dict"},
}


class ActionModule(ActionBase):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        options = plain(self.validate_argument_spec(_ARGUMENTS)[1])
        try:
            with naming_missing_libraries():
                declared = site(options["cloud"], options["config"])
                if not (cluster := options["cluster"]):
                    info: dict[str, Any] = self._execute_module(
                        "mlfleet.ops.scaler_info", {"slurm": declared.slurm}, task_vars=task_vars
                    )
                    if info.get("failed"):
                        return info
                    cluster = plain(info["cluster"])
                outcome = declared.converge(options["state"], self._task.check_mode, cluster)
        except RefusalError as refusal:
            return {"failed": True, "msg": str(refusal), **refusal.details}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        for warning in outcome.warnings:
            self._display.warning(warning)
        diff = {"diff": outcome.diffs} if self._task.diff and outcome.diffs else {}
        return {
            "changed": bool(outcome.changes),
            "changes": outcome.changes,
            "cluster": cluster,
            **diff,
            **outcome.details,
        }
