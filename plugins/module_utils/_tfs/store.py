"""The binaries and libraries that go into the image. A serving host stores each under its SHA-256."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.files import make_folder


@dataclass(frozen=True)
class LayerFile:
    dest: str  # an absolute path, or SERVER_BINARY for the path at which the image has that program
    sha256: str
    executable: bool


def layer_files(files: Sequence[Mapping[str, Any]]) -> list[LayerFile]:
    return [LayerFile(file["dest"], file["sha256"], file["executable"]) for file in files]


def sha256(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def plan_rollout(
    files: Sequence[Mapping[str, Any]], stored: Sequence[str], settled_with: Sequence[str] | None
) -> dict[str, Any]:
    """Whether a host needs a rollout to serve `files`, and which of them must be uploaded to it."""
    return {
        "needed": [file["sha256"] for file in files] != settled_with,
        "files": [{**file, "upload": file["sha256"] not in stored} for file in files],
    }


def add(store: Path, uploaded: Path, name: str) -> None:
    draft = make_folder(store).with_name("upload")  # outside the store, so that it never holds a partial copy
    draft.touch(mode=0o600)
    shutil.copyfile(uploaded, draft)
    draft.replace(store / name)
