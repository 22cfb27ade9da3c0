"""Starting a server's container, and finding out whether it serves."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import write_file
from . import image, logs, models
from .engine import LABEL, Container, Engine, labels, redact
from .files import make_folder, own_file
from .image import LayerFile
from .sampling import Sampling
from .site import CONFIG_MOUNT, LOG_MOUNT, Server, Site, digest

_MEMO = f"{LABEL}.memo"
# Callers and proxies find a server by these, so a trial copy with them would get live traffic, or clash.
_IDENTITY_OPTIONS = ("--network-alias", "--net-alias", "--hostname", "--ip", "--ip6", "--mac-address", "--label")
_EXIT_CAUSES = {
    127: "a command or library is missing",
    132: "illegal instruction: it was built for a newer CPU than this host's",
    137: "killed, perhaps for want of memory; if two copies do not fit, set strategy: stop_first",
}


def memo_of(container: Container) -> dict[str, Any]:
    """What a container was made for. Empty for a hand-made one."""
    memo: dict[str, Any] = json.loads(labels(container.inspected).get(_MEMO, "{}")) if container.ours else {}
    return memo


def _give(folder: Path, uid: int) -> None:
    if os.geteuid() == 0 and folder.is_dir():
        # Today's log too, which a server that ran as someone else may have begun.
        for path in (folder, *logs.log_files(folder)[-1:]):
            os.chown(path, uid, -1, follow_symlinks=False)


@dataclass(frozen=True)
class Launcher:
    engine: Engine
    site: Site
    server: Server
    image: str
    image_key: str  # changes whenever the image's content does
    files: Sequence[LayerFile] = ()

    @classmethod
    def declared(cls, engine: Engine, site: Site, server: Server, files: Sequence[LayerFile]) -> Launcher:
        base_id = (engine.image(server.image) or {"Id": "not pulled yet"})["Id"]
        tag = image.tag_for(base_id, site.zone, files)
        return cls(engine, site, server, tag if site.zone or files else server.image, tag, files)

    @property
    def fingerprint(self) -> str:
        return digest(self.image_key, self._live_arguments(), self.server.env)

    def describe(self) -> str:
        """For --diff, so without the variables' values."""
        variables = [f"--env={name}=..." for name in self.server.env]
        return "\n".join([*variables, *self._live_arguments()]) + "\n"

    def create(self, name: str) -> None:
        uid = 0
        if self.site.logging:
            make_folder(self.site.log_folder(self.server), 0o750)
            uid = self._uid()
        memo = json.dumps(
            {
                "description": self.describe(),
                "models": self._models(),
                "port": self.server.rest_port,
                "uid": uid,
                "files": [asdict(file) for file in self.files],
            }
        )
        self.engine.create(name, self.fingerprint, self.server.env, f"--label={_MEMO}={memo}", *self._live_arguments())

    def comes_back(self, previous: Container) -> bool:
        """Waits for the server's previous container, just started again, to load the models that it had."""
        memo = memo_of(previous)
        try:
            # A hand-made one may publish no REST port, so its running is all that can be known.
            self._wait_for_models(self.server.name, memo.get("port"), memo.get("models", []))
        except RefusalError:
            return False
        return True

    def give_log_folder(self, container: Container) -> None:
        """Only as that container is about to start, since the one before it needs the folder until it stops."""
        _give(self.site.log_folder(self.server), memo_of(container).get("uid", 0))

    def start(self, name: str) -> None:
        if container := self.engine.container(name):
            self.give_log_folder(container)
        self._start(name, self.site.log_folder(self.server))

    def check_image(self) -> None:
        if self.site.zone:
            image.check_offsets(self.engine.shell(self.image, image.OFFSETS_SCRIPT), self.site.zone)

    def try_out(self) -> None:
        """Runs a copy that only this host can reach, and that logs every call to a folder of its own."""
        name = f"{self.server.name}.trial"
        options = [option for option in self.server.options if option.partition("=")[0] not in _IDENTITY_OPTIONS]
        with self._trial_folders() as (config, log_folder):
            self.engine.remove_ours(name)
            try:
                self.engine.create(name, "trial", self.server.env, *self._arguments(config, log_folder, options))
                self._start(name, log_folder)
                if self.site.logging and self.server.test_request:
                    self._check_line(log_folder)
            finally:
                self.engine.remove_ours(name)

    def _live_arguments(self) -> list[str]:
        ports = [f"--publish={port}" for port in self.server.ports]
        common = self._arguments(self.site.config_folder, self.site.log_folder(self.server), self.server.options)
        return [f"--restart={self.server.restart}", *ports, *common]

    def _arguments(self, config: Path, log_folder: Path, options: list[str]) -> list[str]:
        server = self.server
        volumes = list(server.volumes)
        if self.site.logging:
            volumes += [f"{config}:{CONFIG_MOUNT}:ro,z", f"{log_folder}:{LOG_MOUNT}:z"]
        return [
            "--init",  # the official entry point is a shell, which as process 1 would ignore a request to stop
            f"--publish=127.0.0.1::{server.rest_port}",
            *(f"--volume={volume}" for volume in volumes),
            *self._user_option(),
            *options,
            self.image,
            *server.args,
        ]

    def _models(self) -> list[str]:
        return models.wanted(self.engine, self.server)

    def _user_option(self) -> list[str]:
        return [f"--user={self.server.user}"] if self.server.user else []

    def _uid(self) -> int:
        return int(self.engine.shell(self.image, "id -u", options=self._user_option()))

    @contextmanager
    def _trial_folders(self) -> Iterator[tuple[Path, Path]]:
        root = Path(self.site.directory, "trial")
        shutil.rmtree(root, ignore_errors=True)
        make_folder(root, 0o700)
        try:
            if logging := self.site.logging:
                everything = replace(logging, sampling=Sampling(1), options={**logging.options, "destination": "file"})
                for name, content in logs.config_files(everything).items():
                    write_file(make_folder(root / "config") / name, own_file(content))
                _give(make_folder(root / "logs", 0o750), self._uid())
            yield root / "config", root / "logs"
        finally:
            shutil.rmtree(root)

    def _start(self, name: str, log_folder: Path) -> None:
        wanted = self._models()
        (log_folder / "status.json").unlink(missing_ok=True)  # or the last server's would pass for this one's
        self.engine("start", name)
        try:
            models.send_test_request(self._wait_for_models(name, self.server.rest_port, wanted), self.server)
            if self.site.logging and not logs.status(log_folder):
                raise RefusalError(
                    f"it serves, but no logger writes to {log_folder}. Set tfs_logging_build, or give a binary "
                    "that was patched with tfs_patch; for the time zone alone, leave the sampling out"
                )
        except RefusalError as refusal:
            # Not --tail, with which Podman 4.3 drops the start of a line that was written in pieces.
            printed = self.engine.attempt("logs", name)
            # Not prediction logs, which hold users' data.
            holds_logs = self.site.logging and self.site.logging.options["destination"] == "stdout"
            lines = (("" if holds_logs else printed.stdout) + printed.stderr).splitlines()
            lines = [line for line in lines if not line.startswith('{"format"')][-20:]
            raise RefusalError(redact("\n".join([str(refusal), *lines]), list(self.server.env.values()))) from None

    def _wait_for_models(self, name: str, rest_port: str | None, wanted: list[str]) -> int:
        """Returns the loopback port."""
        deadline = time.monotonic() + self.server.start_timeout
        while True:
            container = self.engine.container(name)
            if not container or not container.running or container.inspected["RestartCount"]:
                code = container.inspected["State"]["ExitCode"] if container else 0
                cause = f" ({_EXIT_CAUSES[code]})" if code in _EXIT_CAUSES else ""
                raise RefusalError(f"it exited with status {code}{cause}" if code else "it exited")
            port = (container.loopback_port(rest_port) if rest_port else None) or 0
            waiting = models.unavailable(port, wanted) if port else wanted
            if not waiting:
                return port
            if time.monotonic() > deadline:
                raise RefusalError(f"after {self.server.start_timeout} s it had not loaded {', '.join(waiting)}")
            time.sleep(0.3)

    def _check_line(self, log_folder: Path) -> None:
        lines = [line for path in logs.log_files(log_folder) for line in path.read_bytes().splitlines()]
        if not lines:
            raise RefusalError("it answered the test_request, but did not log it")
        logged = json.loads(lines[0])["time"]
        if self.site.zone and logged[-6:].replace(":", "") != image.offset_now(self.site.zone):
            raise RefusalError(f"it logged the test_request at {logged}, which is not {self.site.zone.name} time")
