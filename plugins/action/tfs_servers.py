"""Uploads the files that the serving host does not have yet."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._tfs.action import TfsAction


class ActionModule(TfsAction):
    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(self._task.args)
        if arguments.get("stage") == "prepare" and not self._task.check_mode:
            arguments["files"] = [
                self._upload(file) if file.get("upload") else file for file in arguments.get("files", [])
            ]
        return self.run_module(arguments, task_vars)

    def _upload(self, file: dict[str, Any]) -> dict[str, Any]:
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        path = self._transfer_file(file["src"], f"{folder.rstrip('/')}/{file['sha256']}")
        self._fixup_perms2((folder, path))
        return {**file, "src": path}
