"""Remembers a failed rollout by its inputs, so that a run every few minutes does not repeat it on production."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from .._common import host as _host
from .._common.outcome import RefusalError
from .documents import fingerprint


@dataclass(frozen=True)
class Failures:
    folder: Path
    retry: bool = False

    def refuse_a_repeat(self, subject: str, inputs: str) -> None:
        if not self.retry and (note := _host.read(self._path(subject))):
            failure = json.loads(note.content)
            if failure["inputs"] == inputs:
                raise RefusalError(
                    "This failed before and is not tried again until it changes, or retry_failed is set. "
                    + failure["message"]
                )

    def remember(self, subject: str, inputs: str, message: str) -> None:
        content = json.dumps({"subject": subject, "inputs": inputs, "message": message}).encode()
        _host.write(self._path(subject), _host.File(content, 0o600, os.getuid(), os.getgid()))

    def forget(self, subject: str) -> None:
        _host.write(self._path(subject), None)

    def _path(self, subject: str) -> Path:
        return self.folder / f"{fingerprint(subject.lower())[:32]}.json"
