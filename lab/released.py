"""The released version, from this clone's own history, for tests of upgrades."""

from __future__ import annotations

from pathlib import Path

from .workspace import run

COMMIT = "f85f30d"


def unpack(folder: Path, subfolder: str = "") -> Path:
    folder.mkdir(parents=True)
    archive = folder.with_suffix(".tar")
    run("git", "archive", f"--output={archive}", f"{COMMIT}:{subfolder}")
    run("tar", "--extract", f"--file={archive}", f"--directory={folder}")
    return folder
