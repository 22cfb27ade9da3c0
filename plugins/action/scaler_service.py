"""Makes the config's text, uploads the daemon's wheels if the master needs them, then runs the module there."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._common.action import Action
from ..plugin_utils._scaler import bundle
from ..plugin_utils._scaler.config import config_text


class ActionModule(Action):
    _supports_async = False

    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(self._task.args)
        if arguments.get("state", "present") == "present":
            arguments["config"] = config_text(arguments.get("config"), arguments.pop("group_ids", None))
            info: dict[str, Any] = self._execute_module("mlfleet.ops.scaler_info", {}, task_vars=task_vars)
            if info.get("failed"):
                return info
            platform = bundle.Platform(**info["target"])
            arguments["release"] = bundle.version_id(platform)
            if arguments["release"] not in info["releases"]:
                arguments["bundle"] = self.upload(bundle.build(platform, arguments.get("wheel_dir")), "bundle.zip")
        return self.run_module(arguments, task_vars)
