"""The image that is served: the user's production image with one layer on it."""

from __future__ import annotations

import io
import json
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from .._common.errors import RefusalError
from .engine import Engine
from .files import sha256
from .site import SERVER_BINARY, Site, Zone, digest

OFFSETS_SCRIPT = "date +%z; TZ=UTC date +%z"


@dataclass(frozen=True)
class LayerFile:
    dest: str  # an absolute path, or SERVER_BINARY for wherever the image has that
    sha256: str
    executable: bool


def layer_files(described: Sequence[Mapping[str, Any]]) -> list[LayerFile]:
    return [LayerFile(file["dest"], file["sha256"], file["executable"]) for file in described]


def tag_for(base_id: str, zone: Zone | None, files: Sequence[LayerFile]) -> str:
    layer = sorted((file.dest, file.sha256, file.executable) for file in files)
    return f"localhost/tfs-logging:{digest(base_id, zone and (zone.name, zone.file_hex), layer)}"


def offset_now(zone: Zone) -> str:
    return datetime.now(ZoneInfo.from_file(io.BytesIO(bytes.fromhex(zone.file_hex)))).strftime("%z")


def check_offsets(printed: str, zone: Zone) -> None:
    """`printed` is from OFFSETS_SCRIPT. With no zone file, TZ silently gives UTC, so only the offset tells."""
    local, utc = printed.split()
    if utc != "+0000":
        raise RefusalError(
            f"its UTC zone file gives {utc}, as happens when a zone is copied onto the link /etc/localtime; "
            "reinstall tzdata in the image, or use the original image"
        )
    if local != offset_now(zone):
        raise RefusalError(f"its clock is at {local}, but {zone.name} is at {offset_now(zone)}")


def derive(engine: Engine, site: Site, base: str, files: Sequence[LayerFile], tag: str) -> None:
    recipe = [f"FROM {base}", "ADD layer.tar /"]
    with tempfile.TemporaryDirectory(dir=site.directory) as context:
        # An archive, because unpacking replaces a link, where COPY and cp write through it. It needs no root either.
        with tarfile.open(Path(context, "layer.tar"), "w") as layer:
            for file in files:
                dest = _find_server(engine, base) if file.dest == SERVER_BINARY else file.dest
                _add_stored(layer, dest, site.store / file.sha256, file)
            if site.zone:
                _add_zone(layer, site.zone)
                recipe.append(f"ENV TZ={json.dumps(site.zone.name)}")
        Path(context, "Dockerfile").write_text("\n".join(recipe) + "\n")
        # Podman's own format would drop the base image's HEALTHCHECK.
        engine("build", *(["--format=docker"] if engine.name == "podman" else []), f"--tag={tag}", context)


def _find_server(engine: Engine, image: str) -> str:
    return engine.shell(image, f"command -v {SERVER_BINARY} || echo /usr/bin/{SERVER_BINARY}").strip()


def _entry(path: str, size: int = 0, mode: int = 0o644) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.size, entry.mode = size, mode
    return entry


def _add_stored(layer: tarfile.TarFile, dest: str, stored: Path, file: LayerFile) -> None:
    if sha256(stored) != file.sha256:
        stored.unlink()
        raise RefusalError(f"The copy of {dest} on this host was damaged, and is now deleted; run again")
    with stored.open("rb") as stream:
        layer.addfile(_entry(dest, stored.stat().st_size, 0o755 if file.executable else 0o644), stream)


def _add_zone(layer: tarfile.TarFile, zone: Zone) -> None:
    zone_file = f"/usr/share/zoneinfo/{zone.name}"
    for path, content in ((zone_file, bytes.fromhex(zone.file_hex)), ("/etc/timezone", f"{zone.name}\n".encode())):
        layer.addfile(_entry(path, len(content)), io.BytesIO(content))
    link = _entry("/etc/localtime", mode=0o777)
    link.type, link.linkname = tarfile.SYMTYPE, zone_file
    layer.addfile(link)
