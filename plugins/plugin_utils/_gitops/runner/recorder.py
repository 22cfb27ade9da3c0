"""The callback through which a run learns what its tasks did. It is copied out alone, so it imports nothing of ours."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "gitops_recorder"

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        _note("started", host, task)

    def v2_runner_on_ok(self, result: Any) -> None:
        changes = result.result.get("changes")  # as this collection's modules list them
        detail = ", ".join(map(str, changes)) if isinstance(changes, list) else ""
        _note("changed" if result.is_changed() else "ok", result.host, result.task, detail)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if not ignore_errors:
            _note("failed", result.host, result.task, str(result.result.get("msg") or ""))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result)


def _note(kind: str, host: Any, task: Any, detail: str = "") -> None:
    event = {"kind": kind, "host": host.get_name(), "task": task.get_name(), "detail": detail[:2000]}
    with Path(os.environ["MLFLEET_GITOPS_EVENTS"]).open("a", encoding="utf-8") as events:
        events.write(json.dumps(event) + "\n")
