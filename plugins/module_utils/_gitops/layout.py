"""Where a host that pulls keeps what."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import File, read_file

NAME = "mlfleet-gitops"
SERVICE = f"{NAME}.service"
TIMER = f"{NAME}.timer"


class Layout:
    def __init__(self, root: Path = Path("/")) -> None:
        self.launcher = root / "usr/local/bin" / NAME
        self.service = root / "etc/systemd/system" / SERVICE
        self.timer = root / "etc/systemd/system" / TIMER

        self.home = root / "opt" / NAME
        self.program = self.home / "program.pyz"
        self.environments = self.home / "environments"

        self.config = root / "etc" / NAME
        self.settings = self.config / "settings.json"
        self.variables = self.config / "environment.json"
        self.deploy_key = self.config / "deploy_key"
        self.known_hosts = self.config / "known_hosts"
        self.vault_password = self.config / "vault_password"

        self.state = root / "var/lib" / NAME
        self.last_run = self.state / "last-run.json"
        self.current_run = self.state / "current-run.json"
        self.pause = self.state / "paused.json"
        self.lock = self.state / "lock"
        self.log = self.state / "ansible.log"
        self.work = self.state / "work"  # private, since a repository may hold secrets
        self.mirror = self.work / "mirror.git"
        self.checkout = self.work / "checkout"
        self.collections = self.work / "collections"


def own_file(content: str | bytes, mode: int = 0o600) -> File:
    return File(content.encode() if isinstance(content, str) else content, mode, os.geteuid(), os.getegid())


def json_file(value: Any) -> File:
    fields = dataclasses.asdict(value) if not isinstance(value, dict) else value
    return own_file(json.dumps(fields, indent=2, sort_keys=True, ensure_ascii=False) + "\n")


def load(kind: Any, path: Path) -> Any:
    """Skips fields that it does not know: a run may read what the next version, which it installed, has written."""
    file = read_file(path)
    if not file:
        return None
    known = {field.name for field in dataclasses.fields(kind)}
    try:
        return kind(**{name: value for name, value in json.loads(file.content).items() if name in known})
    except (ValueError, TypeError, AttributeError) as error:
        raise RefusalError(f"{path} is damaged ({error}); delete it, and run the role gitops") from None
