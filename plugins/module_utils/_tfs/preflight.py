"""Everything that can be refused before a build of hours, or any change to a host."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .._outcome import Outcome, RefusalError
from . import handmade, models
from .engine import Engine
from .site import SERVER_BINARY, Site


def check(site: Site, given_paths: Sequence[str], check_mode: bool) -> Outcome:
    engine = Engine(site.engine, site.engine_socket)
    outcome = Outcome()
    versions = {}
    for server in site.present:
        image = engine.ensure_image(server.image, outcome, check_mode)  # a take-over is compared with it
        current = engine.container(server.name)
        if current and not current.fingerprint:
            handmade.check_take_over(engine, site, server, current, given_paths)
        for source in server.mounts.values():
            # Docker would mount a new, empty folder.
            if source.startswith("/") and not Path(source).exists():
                raise RefusalError(f"{server.name} mounts {source}, which is not on this host; put it there first")
        if image:
            models.wanted(engine, server)
            if site.build and site.build.check_versions and server.image not in versions:
                versions[server.image] = _version(engine, server.image)
    outcome.details = {"versions": versions, "stored": sorted(path.name for path in site.store.glob("*"))}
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
