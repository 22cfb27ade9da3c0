"""Uploads the files that the serving host does not have yet."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._tfs.action import TfsAction


class ActionModule(TfsAction):
    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(self._task.args)
        if arguments.get("stage") == "prepare" and not self._task.check_mode:
            arguments["files"] = [
                {**file, "src": self.upload(file["src"], file["sha256"])} if file.get("upload") else file
                for file in arguments.get("files", [])
            ]
        return self.run_module(arguments, task_vars)
