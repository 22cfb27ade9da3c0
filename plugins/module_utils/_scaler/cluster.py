"""Which Slurm cluster a master belongs to, and what shows that a scaling group is that cluster's."""

from __future__ import annotations

import hashlib
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import File, write_file
from .._common.process import run
from .layout import Record
from .releases import HOME

_MACHINE_IDS = (Path("/etc/machine-id"), Path("/sys/class/dmi/id/product_uuid"))
_FILE = "mlfleet-cluster-id"


@dataclass(frozen=True)
class Slurm:
    bin_dir: str | None = None
    conf: str | None = None

    def show(self, *what: str) -> str:
        environment = [f"SLURM_CONF={self.conf}"] if self.conf else []
        done = run("env", *environment, Path(self.bin_dir or "", "scontrol"), "--all", "show", *what, check=False)
        if done.returncode:
            raise RefusalError(f"scontrol show {what[0]} failed: {(done.stderr or done.stdout).strip()[-500:]}")
        return done.stdout


@dataclass(frozen=True)
class Identity:
    """ClusterName alone would not do: a staging cluster often has a copy of production's slurm.conf."""

    name: str
    token: str
    files: tuple[Path, ...]

    @classmethod
    def of(cls, slurm: Slurm) -> Identity:
        config = dict(re.findall(r"^(\S+) += (.*)$", slurm.show("config"), re.MULTILINE))
        # Slurm's saved state goes along to a new master. Our own folder serves where root may not write there.
        files = (Path(config["StateSaveLocation"], _FILE), HOME / _FILE)
        recorded = (token for token in map(_text_of, files) if re.fullmatch(r"[0-9a-f]{8}", token))
        token = next(recorded, hashlib.sha256(_this_machine().encode()).hexdigest()[:8])
        return cls(re.sub(r"[^a-z0-9_-]", "-", config["ClusterName"].lower())[:40], token, files)

    @property
    def id(self) -> str:
        return f"{self.name}-{self.token}"

    def record(self) -> None:
        """So that it no longer depends on this machine or its name."""
        for path in self.files:
            with suppress(OSError):
                if path.parent.is_dir() and _text_of(path) != self.token:
                    write_file(path, File(f"{self.token}\n".encode()))


def describe(slurm: Slurm) -> dict[str, Any]:
    """If Slurm does not answer, `fault` says why and the ID is empty."""
    served = _served_groups()
    try:
        identity, nodes = Identity.of(slurm), slurm.show("nodes")
    except RefusalError as error:
        return {"id": "", "groups": served, "nodes": [], "instances": [], "fault": str(error)}
    names = re.findall(r"\bNode(?:Host)?Name=([^\s.]+)", nodes)
    return {
        "id": identity.id,
        "groups": served,
        "nodes": sorted({name.lower().replace("_", "-") for name in names}),
        "instances": sorted(set(re.findall(r'"scaler-instance": "([\w-]+)"', nodes))),
        "fault": "",
    }


def _served_groups() -> list[str]:
    record = Record.load()
    if not record.config or record.observing or not record.installed.is_installed:
        return []
    settings = record.installed.ask("check-config", Path(record.config)).get("settings") or {}
    sections = (settings.get("as") or {}, *(settings.get("pools") or {}).values())
    return [section["group"] for section in sections if section.get("group")]


def _this_machine() -> str:
    """Machines of one image may share any one of these."""
    signs = [*map(_text_of, _MACHINE_IDS), socket.gethostname()]
    with suppress(OSError):
        signs.append(min(socket.gethostbyname_ex(socket.gethostname())[2]))
    return " ".join(signs)


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
