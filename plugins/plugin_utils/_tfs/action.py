"""Gives the role's modules the host's settings, with the zone file and the logger's source from the controller."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from .._common.action import Action
from . import inventory


class TfsAction(Action):
    def run_module(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        settings = inventory.host_settings(self.variable("__tfs_logging_variables"))
        return super().run_module({**arguments, "site": json.dumps(asdict(settings))}, task_vars)


class WithUsersFiles(TfsAction):
    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        binary = self.variable("tfs_logging_binary") if self.variable("__tfs_logging_present") else None
        return self.run_module({"files": inventory.binary_files(binary)}, task_vars)
