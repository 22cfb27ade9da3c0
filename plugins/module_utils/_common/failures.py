"""Remembers a failed rollout by its inputs, so that a run every few minutes does not repeat it on production."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

from . import records
from .errors import RefusalError
from .files import write_file

_EARLIER_FAILURES_KEPT = 20


@dataclass(frozen=True)
class _Record:
    subject: str
    inputs: str
    message: str
    earlier: list[dict[str, str]] = field(default_factory=list)  # a revert may go back to inputs that failed too

    def __post_init__(self) -> None:
        if any(failure.keys() != {"inputs", "message"} for failure in self.earlier):
            raise ValueError("an earlier failure is not complete")

    @property
    def failures(self) -> list[dict[str, str]]:
        return [{"inputs": self.inputs, "message": self.message}, *self.earlier]


@dataclass(frozen=True)
class Failures:
    """A subject names what is rolled out, such as a server. Its inputs are a digest of all that the user can change."""

    folder: Path
    retry_variable: str  # with which the user sets `retry`
    retry: bool = False

    def refuse_a_repeat(self, subject: str, inputs: str) -> None:
        record = None if self.retry else records.load(_Record, self._path(subject))
        for failure in record.failures if record else ():
            if failure["inputs"] == inputs:
                self.refuse(failure["message"])

    def refuse(self, earlier_failure: str) -> None:
        if not self.retry:
            raise RefusalError(
                "The same change failed before, so it was not tried again. Correct the settings, or try it again "
                f"with -e {self.retry_variable}=true. The earlier failure was:\n{earlier_failure}"
            )

    def remember(self, subject: str, inputs: str, message: str) -> None:
        record = records.load_if_intact(_Record, self._path(subject))
        earlier = [failure for failure in record.failures if failure["inputs"] != inputs] if record else []
        records.save(self._path(subject), _Record(subject, inputs, message, earlier[:_EARLIER_FAILURES_KEPT]))

    def forget(self, subject: str) -> None:
        """After a rollout that worked."""
        write_file(self._path(subject), None)

    def _path(self, subject: str) -> Path:
        return self.folder / f"{hashlib.sha256(json.dumps([subject.lower()]).encode()).hexdigest()[:32]}.json"
