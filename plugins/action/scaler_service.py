"""Brings the daemon's wheels to a master that lacks them, then runs the module there."""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..module_utils._common.errors import RefusalError
from ..plugin_utils._scaler import bundle as bundles


class ActionModule(ActionBase):
    TRANSFERS_FILES = True

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = dict(self._task.args)
        try:
            if arguments.get("state", "present") == "present":
                info: dict[str, Any] = self._execute_module("mlfleet.ops.scaler_info", {}, task_vars=task_vars)
                if info.get("failed"):
                    return info
                target = bundles.Target(**info["target"])
                arguments["release"] = bundles.release_id(target)
                if arguments["release"] not in info["releases"]:
                    arguments["bundle"] = self._upload(str(bundles.build(target, arguments.get("wheel_dir"))))
            result: dict[str, Any] = self._execute_module("mlfleet.ops.scaler_service", arguments, task_vars=task_vars)
        except RefusalError as refusal:
            raise AnsibleActionFail(str(refusal)) from None
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return result

    def _upload(self, local_path: str) -> str:
        shell = self._connection._shell
        remote_path: str = shell.join_path(shell.tmpdir, "bundle.zip")
        self._transfer_file(local_path, remote_path)
        self._fixup_perms2((shell.tmpdir, remote_path))
        return remote_path
