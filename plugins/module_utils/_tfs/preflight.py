"""Everything that can be refused before a build of hours, or any change to a host."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .._common.errors import RefusalError
from .._common.outcome import Outcome
from . import handmade, models
from .engine import Engine
from .image import LayerFile
from .rollout import Rollout
from .site import SERVER_BINARY, Site


def check(site: Site, given: Sequence[LayerFile], check_mode: bool, recover: bool = True) -> Outcome:
    # A server that is down comes first, and no refusal may keep the user's own tasks from following it.
    outcome = Rollout(site, [], check_mode).recover() if recover else Outcome()
    if outcome.changes and not check_mode:
        outcome.details = {"recovered": True}
        return outcome
    engine = Engine(site.engine, site.engine_socket)
    versions = {}
    for server in site.present:
        image = engine.ensure_image(server.image, outcome, check_mode)  # a take-over is compared with it
        current = engine.container(server.name)
        if current and not current.fingerprint:
            handmade.check_take_over(engine, site, server, current, [file.dest for file in given])
        for source in server.mounts.values():
            # Docker would mount a new, empty folder.
            if source.startswith("/") and not Path(source).exists():
                raise RefusalError(f"{server.name} mounts {source}, which is not on this host; put it there first")
        if image:
            models.wanted(engine, server)
            if site.build and site.build.check_versions and server.image not in versions:
                versions[server.image] = _version(engine, server.image)
    stored = [path.name for path in sorted(site.store.glob("*"), key=lambda path: path.stat().st_mtime)]
    outcome.details = {"recovered": False, "versions": versions, "stored": stored, "settled_with": None}

    # Most runs find nothing to do. Which binary the build gives is not known yet, but it is likely the newest here.
    files = [LayerFile(SERVER_BINARY, name, executable=True) for name in stored[-1:]] if site.build else given
    if not outcome.changes and (files or not site.build):
        survey = Rollout(site, files, check_mode).survey()
        outcome.warnings += survey.warnings
        outcome.details["settled_with"] = [file.sha256 for file in files] if survey.details["settled"] else None
    return outcome


def _version(engine: Engine, image: str) -> str:
    printed = engine.shell(image, f"{SERVER_BINARY} --version 2>&1 || true")
    match = re.search(r"TensorFlow ModelServer: (\d+\.\d+\.\d+)", printed)
    if not match:
        raise RefusalError(
            f"The server in {image} does not tell its version ({printed.strip()[-300:]}); "
            "to build for it anyway, set check_versions: false in tfs_logging_build"
        )
    return match[1]
