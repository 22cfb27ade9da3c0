"""Remembers a failed rollout by its inputs, so that a run every few minutes does not repeat it on production."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from .._common.errors import RefusalError
from .._common.files import File, read_file, write_file
from .documents import fingerprint


@dataclass(frozen=True)
class Failures:
    folder: Path
    retry: bool = False

    def refuse_a_repeat(self, subject: str, inputs: str) -> None:
        if not self.retry and (note := read_file(self._path(subject))):
            failure = json.loads(note.content)
            if failure["inputs"] == inputs:
                raise RefusalError(
                    "This failed before and is not tried again until it changes, or retry_failed is set. "
                    + failure["message"]
                )

    def remember(self, subject: str, inputs: str, message: str) -> None:
        content = json.dumps({"subject": subject, "inputs": inputs, "message": message}).encode()
        write_file(self._path(subject), File(content, 0o600, os.getuid(), os.getgid()))

    def forget(self, subject: str) -> None:
        write_file(self._path(subject), None)

    def _path(self, subject: str) -> Path:
        return self.folder / f"{fingerprint(subject.lower())[:32]}.json"
