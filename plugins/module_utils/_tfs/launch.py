"""Starts a server's container, and checks that it serves."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import File, make_folder, write_file
from .._common.masking import mask
from . import image, logs, models
from .engine import LABEL, Container, Engine, labels
from .host import ServingHost
from .sampling import Sampling
from .settings import CONFIG_MOUNT, LOG_MOUNT, HostSettings, Server, digest
from .store import LayerFile

_MEMO = f"{LABEL}.memo"
# Callers and proxies find a server by these, so a trial container with them would get live traffic, or conflict.
_IDENTITY_OPTIONS = ("--network-alias", "--net-alias", "--hostname", "--ip", "--ip6", "--mac-address", "--label")
_EXIT_CAUSES = {
    127: "A command or library is missing. Add it to the image.",
    132: "The binary has an illegal instruction. Build it for this host's CPU.",
    137: (
        "It was killed, perhaps for lack of memory. If two containers do not fit, set strategy: stop_first in the "
        "server's entry in tfs_logging_servers."
    ),
}


class RolloutError(RefusalError):
    """The new container failed, so the same inputs would fail again."""


def memo_of(container: Container) -> dict[str, Any]:
    """What the role noted when it created the container. Empty for a hand-made container."""
    memo: dict[str, Any] = json.loads(labels(container.inspected).get(_MEMO, "{}")) if container.ours else {}
    return memo


def _set_owner(folder: Path, uid: int) -> None:
    if os.geteuid() == 0 and folder.is_dir():
        # Also today's log, which a container of another user may have begun.
        for path in (folder, *logs.log_files(folder)[-1:]):
            os.chown(path, uid, -1, follow_symlinks=False)


@dataclass(frozen=True)
class Launcher:
    engine: Engine
    settings: HostSettings
    server: Server
    image: str
    image_key: str  # changes whenever the image's content does
    files: Sequence[LayerFile] = ()

    @classmethod
    def declared(cls, host: ServingHost, server: Server, files: Sequence[LayerFile]) -> Launcher:
        engine, settings = host.engine, host.settings
        base_id = (engine.image(server.image) or {"Id": "not pulled yet"})["Id"]
        tag = image.tag_for(base_id, settings.zone, files)
        return cls(engine, settings, server, tag if settings.zone or files else server.image, tag, files)

    @property
    def fingerprint(self) -> str:
        return digest(self.image_key, self._live_arguments(), self.server.env)

    def describe(self) -> str:
        """For --diff, so without the variables' values."""
        variables = [f"--env={name}=..." for name in self.server.env]
        return "\n".join([*variables, *self._live_arguments()]) + "\n"

    def create(self, name: str) -> None:
        uid = 0
        if self.settings.logging:
            make_folder(self._log_folder, 0o750)
            uid = self._uid()
        memo = json.dumps(
            {
                "description": self.describe(),
                "models": models.to_load(self.engine, self.server),
                "port": self.server.rest_port,
                "uid": uid,
                "files": [asdict(file) for file in self.files],
            }
        )
        self.engine.create(name, self.fingerprint, self.server.env, f"--label={_MEMO}={memo}", *self._live_arguments())

    def start(self, name: str) -> None:
        if container := self.engine.container(name):
            self._set_log_owner(container)
        self._start(name, self._log_folder)

    def restore(self, previous: Container) -> str:
        """Starts the server's previous container again, and returns a sentence that says whether it serves."""
        name = self.server.name
        with suppress(OSError):  # serving matters more, and verify reports a log that cannot be written
            self._set_log_owner(previous)
        started = self.engine.attempt("start", name)
        if started.returncode:
            return f"THE SERVER IS DOWN, because the previous container did not start: {started.stderr.strip()}"
        if not self.becomes_ready(previous):
            return f"THE SERVER IS DOWN, because the previous container failed too. Read the log of container {name}."
        return "The previous container is serving again."

    def becomes_ready(self, container: Container) -> bool:
        """Waits for the container that has the server's name to load the models that it was created for."""
        memo = memo_of(container)
        try:
            # A hand-made container may publish no REST port, so it only has to run.
            self._wait_for_models(self.server.name, memo.get("port"), memo.get("models", []))
        except RefusalError:
            return False
        return True

    def run_trial(self) -> None:
        try:
            if self.settings.zone:
                image.check_offsets(self.engine.shell(self.image, image.OFFSETS_SCRIPT), self.settings.zone)
            if self.server.strategy == "start_first":
                self._run_trial_container()
        except RefusalError as refusal:
            raise RolloutError(
                f"The new container for {self.server.name} failed a trial run, so no server was replaced.\n{refusal}"
            ) from None

    def _run_trial_container(self) -> None:
        """Only this host can reach it, and it logs every call to a folder of its own."""
        name = f"{self.server.name}.trial"
        options = [option for option in self.server.options if option.partition("=")[0] not in _IDENTITY_OPTIONS]
        with self._trial_folders() as (config, log_folder):
            self.engine.remove_ours(name)
            try:
                self.engine.create(name, "trial", self.server.env, *self._arguments(config, log_folder, options))
                self._start(name, log_folder)
                if self.settings.logging and self.server.test_request:
                    self._check_logged_request(log_folder)
            finally:
                self.engine.remove_ours(name)

    def _set_log_owner(self, container: Container) -> None:
        """Called just before the container starts, since the one before it needs the folder until it stops."""
        _set_owner(self._log_folder, memo_of(container).get("uid", 0))

    @property
    def _log_folder(self) -> Path:
        return self.settings.log_folder(self.server)

    def _live_arguments(self) -> list[str]:
        ports = [f"--publish={port}" for port in self.server.ports]
        common = self._arguments(self.settings.config_folder, self._log_folder, self.server.options)
        return [f"--restart={self.server.restart}", *ports, *common]

    def _arguments(self, config: Path, log_folder: Path, options: list[str]) -> list[str]:
        server = self.server
        volumes = list(server.volumes)
        if self.settings.logging:
            volumes += [f"{config}:{CONFIG_MOUNT}:ro,z", f"{log_folder}:{LOG_MOUNT}:z"]
        return [
            "--init",  # the official entry point is a shell, which as process 1 would ignore SIGTERM
            f"--publish=127.0.0.1::{server.rest_port}",
            *(f"--volume={volume}" for volume in volumes),
            *self._user_option(),
            *options,
            self.image,
            *server.args,
        ]

    def _user_option(self) -> list[str]:
        return [f"--user={self.server.user}"] if self.server.user else []

    def _uid(self) -> int:
        return int(self.engine.shell(self.image, "id -u", options=self._user_option()))

    @contextmanager
    def _trial_folders(self) -> Iterator[tuple[Path, Path]]:
        root = Path(self.settings.directory, "trial")
        shutil.rmtree(root, ignore_errors=True)
        make_folder(root, 0o700)
        try:
            if logging := self.settings.logging:
                everything = replace(logging, sampling=Sampling(1), options={**logging.options, "destination": "file"})
                for name, content in logs.config_files(everything).items():
                    write_file(root / "config" / name, File(content))
                _set_owner(make_folder(root / "logs", 0o750), self._uid())
            yield root / "config", root / "logs"
        finally:
            shutil.rmtree(root)

    def _start(self, name: str, log_folder: Path) -> None:
        wanted = models.to_load(self.engine, self.server)
        (log_folder / "status.json").unlink(missing_ok=True)  # it is the previous container's
        self.engine("start", name)
        try:
            models.send_test_request(self._wait_for_models(name, self.server.rest_port, wanted), self.server)
            if self.settings.logging and not logs.status(log_folder):
                raise RefusalError(
                    f"The server runs, but no logger writes to {log_folder}. Set tfs_logging_build, or give a binary "
                    "that was patched with tfs_patch. If you only want the time zone, remove tfs_logging_sampling."
                )
        except RefusalError as refusal:
            # With --tail, Podman 4.3 drops the start of a line that was written in pieces.
            printed = self.engine.attempt("logs", name)
            # Leave out the prediction logs, which hold users' data.
            holds_logs = self.settings.logging and self.settings.logging.options["destination"] == "stdout"
            lines = (("" if holds_logs else printed.stdout) + printed.stderr).splitlines()
            lines = [line for line in lines if not line.startswith('{"format"')][-20:]
            raise RefusalError(mask("\n".join([str(refusal), *lines]), variables=self.server.env)) from None

    def _wait_for_models(self, name: str, rest_port: str | None, wanted: list[str]) -> int:
        """Returns the loopback port."""
        deadline = time.monotonic() + self.server.start_timeout
        while True:
            container = self.engine.container(name)
            if not container or not container.running or container.inspected["RestartCount"]:
                code = container.inspected["State"]["ExitCode"] if container else 0
                status = f" with status {code}" if code else ""
                raise RefusalError(f"The container {name} exited{status}. {_EXIT_CAUSES.get(code, '')}".strip())
            port = (container.loopback_port(rest_port) if rest_port else None) or 0
            waiting = models.unavailable(port, wanted) if port else wanted
            if not waiting:
                return port
            if time.monotonic() > deadline:
                raise RefusalError(
                    f"The container {name} did not load the models {', '.join(waiting)} in "
                    f"{self.server.start_timeout} seconds. Check the model files, or raise the server's start_timeout "
                    "in tfs_logging_servers."
                )
            time.sleep(0.3)

    def _check_logged_request(self, log_folder: Path) -> None:
        lines = [line for path in logs.log_files(log_folder) for line in path.read_bytes().splitlines()]
        if not lines:
            raise RefusalError(
                "The server answered the test_request, but did not log it. "
                "Its binary may lack the logger; build one with tfs_logging_build."
            )
        logged = json.loads(lines[0])["time"]
        if self.settings.zone and logged[-6:].replace(":", "") != image.offset_now(self.settings.zone):
            raise RefusalError(
                f"The server logged {logged}, not {self.settings.zone.name} time. Check that the image's entry point "
                "does not change the variable TZ."
            )
