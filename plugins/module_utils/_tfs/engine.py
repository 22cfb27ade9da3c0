"""Docker or Podman, through the commands that both have."""

from __future__ import annotations

import json
import shlex
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.outcome import Outcome
from .._common.process import run

LABEL = "mlfleet.ops.tfs_logging"
_SERIAL = f"{LABEL}.serial"  # differs for each container that we make


@dataclass(frozen=True)
class Container:
    inspected: dict[str, Any]
    ours: bool = False

    @property
    def fingerprint(self) -> str | None:
        """None for a container that we did not make."""
        return labels(self.inspected)[LABEL] if self.ours else None

    @property
    def running(self) -> bool:
        return bool(self.inspected["State"]["Status"] == "running")

    @property
    def active(self) -> bool:
        return self.inspected["State"]["Status"] in ("running", "restarting", "paused")

    @property
    def env(self) -> dict[str, str]:
        return variables(self.inspected)

    def loopback_port(self, port: str) -> int | None:
        bindings = (self.inspected["NetworkSettings"]["Ports"] or {}).get(f"{port}/tcp") or []
        return next((int(bound["HostPort"]) for bound in bindings if bound["HostIp"] == "127.0.0.1"), None)


def labels(inspected: Mapping[str, Any]) -> dict[str, str]:
    """Of an image or a container."""
    return inspected["Config"].get("Labels") or {}


def variables(inspected: Mapping[str, Any]) -> dict[str, str]:
    """Of an image or a container."""
    return dict(entry.partition("=")[::2] for entry in inspected["Config"].get("Env") or [])


class Engine:
    def __init__(self, name: str, socket: str) -> None:
        if not shutil.which(name):
            raise RefusalError(f"{name} is not on this host; install it, or set tfs_logging_engine")
        self.name = name
        address = [f"{'--host' if name == 'docker' else '--url'}=unix://{socket}"] if socket else []
        self._command = [name, *address]
        self._image_labels: dict[str, dict[str, str]] = {}

    def __call__(self, *arguments: str | Path) -> str:
        return run(*self._command, *arguments).stdout

    def attempt(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return run(*self._command, *arguments, check=False)

    def spell(self, *arguments: str) -> str:
        """A command for the user to run."""
        return shlex.join([*self._command, *arguments])

    def container(self, name: str) -> Container | None:
        found = self._inspect("container", name)
        # The engines also take a name such as "cafe" for the start of an ID.
        return Container(found, self._is_ours(found)) if found and found["Name"].lstrip("/") == name else None

    def image(self, name: str) -> dict[str, Any] | None:
        return self._inspect("image", name)

    def ensure_image(self, name: str, outcome: Outcome, check_mode: bool) -> dict[str, Any] | None:
        """Pulls only an image that is missing, so a tag that moves restarts nothing. None only in check mode."""
        if image := self.image(name):
            return image
        outcome.changes.append(f"pull {name}")
        if check_mode:
            return None
        self("pull", name)
        return self.image(name)

    def shell(self, image: str, script: str, *arguments: str, options: Sequence[str] = ()) -> str:
        """Runs a script in a throw-away container."""
        return self("run", "--rm", "--network=none", *options, "--entrypoint=sh", image, "-c", script, "sh", *arguments)

    def create(self, name: str, label: str, env: Mapping[str, str], *arguments: str) -> None:
        # Variables go by a private file, since anyone can read a process's arguments.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as env_file:
            env_file.writelines(f"{key}={value}\n" for key, value in env.items())
            env_file.flush()
            marks = f"--label={LABEL}={label}", f"--label={_SERIAL}={uuid.uuid4()}"
            self("create", f"--name={name}", *marks, f"--env-file={env_file.name}", *arguments)

    def remove_ours(self, name: str) -> bool:
        """Says whether there was one."""
        container = self.container(name)
        if not container:
            return False
        if not container.fingerprint:
            raise RefusalError(f"The container {name} was not made by this role, which needs its name; rename it")
        self.attempt("stop", name)
        # One that keeps crashing can be restarted between Podman's stopping it and removing it.
        if all(self.attempt("rm", "--force", name).returncode for _attempt in range(5)):
            self("rm", "--force", name)
        return True

    def _is_ours(self, inspected: Mapping[str, Any]) -> bool:
        """`docker commit` copies our labels to an image, and from there they reach containers made by hand."""
        own = labels(inspected)
        if LABEL not in own:
            return False
        image_id = inspected["Image"]
        if image_id not in self._image_labels:
            if not (image := self.image(image_id)):
                return False  # there is no telling, so it must not be deleted
            self._image_labels[image_id] = labels(image)
        return any(own.get(key) != self._image_labels[image_id].get(key) for key in (LABEL, _SERIAL))

    def _inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        done = self.attempt(kind, "inspect", name)
        if done.returncode == 0:
            found: dict[str, Any] = json.loads(done.stdout)[0]
            return found
        # An engine that does not answer must not pass for one with no containers.
        if any(words in done.stderr.lower() for words in (f"no such {kind}", "no such object", "image not known")):
            return None
        raise RefusalError(f"{self.name} could not be asked about {name}: {done.stderr.strip()}")


def redact(text: str, secrets: Sequence[str]) -> str:
    """Very short values are left, since hiding every "1" would hide the message."""
    for secret in sorted((secret for secret in secrets if len(secret) >= 6), key=len, reverse=True):
        text = text.replace(secret, "********")
    return text
