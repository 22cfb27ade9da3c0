"""A team's working copy: real Git, with none of the user's own settings."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

from lab.workspace import run

VAULT_PASSWORD_FILE = Path(__file__).with_name("vault-password")


def new_key(path: Path) -> str:
    """Returns the public half."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", path.name, "-f", path)
    return path.with_suffix(".pub").read_text().strip()


class WorkingCopy:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "user.name", "Lab")
        self.git("config", "user.email", "lab@example.com")

    def git(self, *arguments: str | Path, **variables: str) -> str:
        no_settings = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return run("git", "-C", self.path, *arguments, env={**no_settings, **variables}).strip()

    def write(self, name: str, content: Any, vaulted: bool = False) -> None:
        """Text as it is, anything else as YAML."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        if vaulted:
            secret = VaultSecret(VAULT_PASSWORD_FILE.read_bytes().strip())
            path.write_bytes(VaultLib().encrypt(path.read_bytes(), secret))

    def commit(self, subject: str, ssh_key: Path | None = None) -> str:
        signing = ("-c", "gpg.format=ssh", "-c", f"user.signingKey={ssh_key}", "-c", "commit.gpgSign=true")
        self.git("add", "--all")
        self.git(*(signing if ssh_key else ()), "commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")
