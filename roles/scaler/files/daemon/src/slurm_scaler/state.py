"""The little that the daemon remembers. Losing it delays some decisions, and endangers no job."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path
from typing import Optional, Protocol

from pydantic import BaseModel

from .errors import ScalerError
from .slurm.model import Shape

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Memory(BaseModel):
    """Keys are instance IDs, and times are seconds since the epoch."""

    version: int = FORMAT_VERSION
    shape: Optional[Shape] = None  # as nodes last registered, which is less than their flavour promises
    shape_origin: str = ""
    protected: set[str] = set()  # by us, as against by an operator
    troubled_since: dict[str, float] = {}
    removed_at: dict[str, float] = {}  # until ECS confirms that the server is gone
    removal_refused_at: dict[str, float] = {}


class Store(Protocol):
    def load(self) -> Memory: ...

    def save(self, memory: Memory) -> None: ...


class FileStore:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "state.json"
        self._saved: Memory | None = None

    def load(self) -> Memory:
        try:
            document = json.loads(self._path.read_bytes())
            if document["version"] > FORMAT_VERSION:
                raise ScalerError(f"{self._path} was written by a newer scaler; upgrade, or delete the file")
            return Memory.model_validate(document)
        except FileNotFoundError:
            return Memory()
        except (ValueError, KeyError, TypeError):
            log.warning("%s is damaged; starting again from what Slurm and the cloud say", self._path)
            return Memory()

    def save(self, memory: Memory) -> None:
        if memory != self._saved:
            replace_file(self._path, memory.model_dump_json(indent=2), durable=True)
            self._saved = memory.model_copy(deep=True)


def replace_file(path: Path, content: str, durable: bool = False) -> None:
    draft = path.with_suffix(".new")
    with draft.open("w", encoding="utf-8") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
