"""Docker or Podman, through the commands that both have."""

from __future__ import annotations

import json
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.outcome import Outcome
from .._common.process import DEFAULT_SECONDS, Completed, run

LABEL = "mlfleet.ops.tfs_logging"
_SERIAL = f"{LABEL}.serial"  # differs for each container that we make
# An image can have tens of GB, and stopping a container takes as long as its --stop-timeout.
_SLOW_COMMANDS = ("pull", "build", "diff", "stop", "rm")
_SLOW_SECONDS = 6 * 3600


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


def labels(image_or_container: Mapping[str, Any]) -> dict[str, str]:
    return image_or_container["Config"].get("Labels") or {}


def variables(image_or_container: Mapping[str, Any]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in image_or_container["Config"].get("Env") or [])


class Engine:
    def __init__(self, name: str, socket: str) -> None:
        if not shutil.which(name):
            raise RefusalError(f"{name} is not installed on this host. Install it, or set tfs_logging_engine.")
        self.name = name
        address = [f"{'--host' if name == 'docker' else '--url'}=unix://{socket}"] if socket else []
        self._command = [name, *address]
        self._image_labels: dict[str, dict[str, str]] = {}

    def __call__(self, *arguments: str | Path) -> str:
        return self.attempt(*arguments, check=True).stdout

    def attempt(self, *arguments: str | Path, check: bool = False) -> Completed:
        timeout = _SLOW_SECONDS if arguments[0] in _SLOW_COMMANDS else DEFAULT_SECONDS
        return run(*self._command, *arguments, check=check, timeout=timeout)

    def command_line(self, *arguments: str) -> str:
        """For the user to type."""
        return shlex.join([*self._command, *arguments])

    def container(self, name: str) -> Container | None:
        found = self._inspect("container", name)
        # The engines also take a name such as "cafe" for the start of an ID.
        return Container(found, self._is_ours(found)) if found and found["Name"].lstrip("/") == name else None

    def image(self, name: str) -> dict[str, Any] | None:
        return self._inspect("image", name)

    def ensure_image(self, name: str, outcome: Outcome, check_mode: bool) -> dict[str, Any] | None:
        """Pulls only an image that is missing, so a moved tag restarts nothing. None only in check mode."""
        if image := self.image(name):
            return image
        if not check_mode:
            self("pull", name)
        outcome.changes.append(f"pull image {name}")
        return self.image(name)

    def shell(self, image: str, script: str, *arguments: str, options: Sequence[str] = ()) -> str:
        """Runs a script in a temporary container."""
        return self("run", "--rm", "--network=none", *options, "--entrypoint=sh", image, "-c", script, "sh", *arguments)

    def create(self, name: str, label: str, env: Mapping[str, str], *arguments: str) -> None:
        # Variables are passed in a private file, since anyone can read a process's arguments.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as env_file:
            env_file.writelines(f"{key}={value}\n" for key, value in env.items())
            env_file.flush()
            marks = f"--label={LABEL}={label}", f"--label={_SERIAL}={uuid.uuid4()}"
            self("create", f"--name={name}", *marks, f"--env-file={env_file.name}", *arguments)

    def remove_ours(self, name: str) -> bool:
        """Returns whether the container existed."""
        container = self.container(name)
        if not container:
            return False
        if not container.ours:
            raise RefusalError(f"The role needs the name {name}, which your container has. Rename that container.")
        self.attempt("stop", name)
        # A container in a restart loop can start again after Podman has stopped it, and before it is removed.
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
                return False  # unknown, so the container must not be deleted
            self._image_labels[image_id] = labels(image)
        return any(own.get(key) != self._image_labels[image_id].get(key) for key in (LABEL, _SERIAL))

    def _inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        done = self.attempt(kind, "inspect", name)
        if done.returncode == 0:
            found: dict[str, Any] = json.loads(done.stdout)[0]
            return found
        # Any other error leaves it unknown whether the container or image exists.
        if any(words in done.stderr.lower() for words in (f"no such {kind}", "no such object", "image not known")):
            return None
        raise RefusalError(f"Check that {self.name} is running. It could not inspect {name}: {done.stderr.strip()}")
