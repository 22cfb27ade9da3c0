"""The checks that come before a build of hours, and before any container is changed."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from . import models, store, takeover
from .engine import Engine
from .host import ServingHost
from .rollout import Rollout
from .settings import SERVER_BINARY


def check(host: ServingHost, given: Sequence[Mapping[str, Any]]) -> None:
    """Changes nothing, except that it pulls a missing image."""
    settings, engine = host.settings, host.engine
    versions = {}
    for server in settings.present:
        image = engine.ensure_image(server.image, host.outcome, host.check_mode)  # a take-over is compared with it
        current = engine.container(server.name)
        if current and not current.ours:
            takeover.check(engine, settings, server, current, [file["dest"] for file in given])
        for source in server.mounts.values():
            # Docker would mount a new, empty folder.
            if source.startswith("/") and not Path(source).exists():
                raise RefusalError(
                    f"The server {server.name} mounts {source}, which does not exist on this host. "
                    "Create it, or correct the server's volumes in tfs_logging_servers."
                )
        if image:
            models.to_load(engine, server)
            if settings.build and settings.build.check_versions and server.image not in versions:
                versions[server.image] = _version(engine, server.image)
    stored = [path.name for path in sorted(settings.store.glob("*"), key=lambda path: path.stat().st_mtime)]
    settled_with = _settled_with(host, store.layer_files(given), stored)
    plan = store.plan_rollout(given, stored, settled_with)
    host.outcome.details.update(versions=versions, stored=stored, settled_with=settled_with, plan=plan)


def _settled_with(host: ServingHost, files: list[store.LayerFile], stored: list[str]) -> list[str] | None:
    """The checksums of the files with which the host needs no rollout. Most runs end here."""
    if host.settings.build:  # its binary is not known yet, but is probably the newest on this host
        files = [store.LayerFile(SERVER_BINARY, name, executable=True) for name in stored[-1:]]
    rollout = Rollout(host, files)
    if host.outcome.changes or (host.settings.build and not files) or rollout.is_needed():
        return None
    rollout.warn_of_unlisted_containers()  # no switch will follow to do it
    return [file.sha256 for file in files]


def _version(engine: Engine, image: str) -> str:
    printed = engine.shell(image, f"{SERVER_BINARY} --version 2>&1 || true")
    match = re.search(r"TensorFlow ModelServer: (\d+\.\d+\.\d+)", printed)
    if not match:
        raise RefusalError(
            f"The TF Serving version of the image {image} could not be read. To build without comparing versions, "
            f"set check_versions: false in tfs_logging_build. `{SERVER_BINARY} --version` printed: "
            + printed.strip()[-300:]
        )
    return match[1]
