"""The stages of a rollout on one host. `prepare` stops no running server, and `switch` rolls back if it fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.failures import Failures
from .._common.files import read_file
from .._common.outcome import Outcome
from . import image, logs, models, recovery, store, switch
from .engine import LABEL, Container
from .host import ServingHost, ignoring_hangups
from .launch import Launcher, RolloutError
from .settings import RETRY_VARIABLE, Server, digest


@dataclass(frozen=True)
class _Step:
    launcher: Launcher
    current: Container | None

    @property
    def name(self) -> str:
        return self.launcher.server.name

    @property
    def replaces(self) -> bool:
        return not self.current or self.current.fingerprint != self.launcher.fingerprint

    @property
    def needed(self) -> bool:
        return self.replaces or not (self.current and self.current.running)


class Rollout:
    def __init__(self, host: ServingHost, files: Sequence[store.LayerFile]) -> None:
        self._host, self._files = host, files
        self._settings, self._engine, self._outcome = host.settings, host.engine, host.outcome
        self._failures = Failures(Path(host.settings.directory, "failed"), RETRY_VARIABLE, host.settings.retry_failed)

    def is_needed(self) -> bool:
        config = logs.plan_config(self._settings)
        return bool(config.changes or any(step.needed for step in self._steps()) or self._to_remove())

    def configure(self) -> Outcome:
        with self._outcome.reported_on_failure(), self._host.locked():
            self._write_config()
        return self._outcome

    def prepare(self, uploads: Sequence[Mapping[str, Any]] = ()) -> Outcome:
        with self._outcome.reported_on_failure(), self._host.locked():
            recovery.recover(self._host)
            for file in uploads:
                if not self._host.check_mode:
                    store.add(self._settings.store, Path(file["src"]), file["sha256"])
                self._outcome.changes.append(f"copy {file['dest']} to {self._settings.store / file['sha256']}")
            steps = [step for step in self._steps() if step.needed]
            with self._updating_old_servers_on_failure():
                for step in steps:
                    self._prepare(step)
            self._outcome.details["due"] = [step.name for step in steps] + [each.name for each in self._to_remove()]
        return self._outcome

    def switch(self) -> Outcome:
        with self._outcome.reported_on_failure(), self._host.locked(), ignoring_hangups():
            for server in self._to_remove():
                if not self._host.check_mode:
                    self._engine.remove_ours(server.next_name)
                    self._engine.remove_ours(server.name)
                self._outcome.changes.append(f"remove container {server.name}")
            self._write_config()
            with self._updating_old_servers_on_failure():
                for step in self._steps():
                    if step.replaces:
                        with self._remembering_failure(step, forget_on_success=True):
                            switch.replace_container(self._host, step.launcher, step.current)
                    elif step.needed:
                        switch.start_container(self._host, step.launcher)
            self.warn_of_unlisted_containers()
        return self._outcome

    def warn_of_unlisted_containers(self) -> None:
        running = self._engine("ps", f"--filter=label={LABEL}", "--format={{.Names}}").split()
        for name in sorted(set(running) - {server.name for server in self._settings.servers}):
            if not name.startswith("tfs-build-") and (found := self._engine.container(name)) and found.ours:
                self._outcome.warnings.append(
                    f"The container {name} was made by this role and still runs, but is not in tfs_logging_servers. "
                    "To remove it, list it there with state: absent."
                )

    def _steps(self) -> Iterator[_Step]:
        for server in self._settings.present:
            yield _Step(Launcher.declared(self._host, server, self._files), self._engine.container(server.name))

    def _to_remove(self) -> list[Server]:
        absent = [server for server in self._settings.servers if server.state == "absent"]
        return [server for server in absent if (found := self._engine.container(server.name)) and found.ours]

    def _prepare(self, step: _Step) -> None:
        launcher, server = step.launcher, step.launcher.server
        if step.current and not step.current.ours and not server.take_over:
            raise RefusalError(
                f"The container {server.name} was made by hand. To replace it, set take_over: true in its entry "
                "in tfs_logging_servers."
            )
        with self._remembering_failure(step):
            if launcher.image != server.image and not self._engine.image(launcher.image):
                if not self._host.check_mode:
                    image.derive(self._engine, self._settings, server.image, self._files, launcher.image)
                self._outcome.changes.append(f"build image {launcher.image} from {server.image}")
            if step.replaces and not self._host.check_mode:
                launcher.run_trial()

    def _write_config(self) -> None:
        files = logs.plan_config(self._settings)
        if not self._host.check_mode:
            files.apply()
        files.add_diffs(self._outcome, files.after)
        self._outcome.changes += files.changes

    @contextmanager
    def _updating_old_servers_on_failure(self) -> Iterator[None]:
        """A rollout can fail for days. That must not delay a new rate, an input to omit, or a restart."""
        try:
            yield
        except RefusalError as refusal:
            lines, restarted = [str(refusal)], []
            try:
                self._write_config()
            except OSError as error:
                lines.append(f"The logger's settings could not be written: {error}")
            for step in self._steps():
                if step.current and step.current.ours and not step.current.running:
                    if not self._host.check_mode:
                        self._engine.attempt("stop", step.name)  # it may be in a restart loop
                        lines.append(f"The server {step.name} was not running. {step.launcher.restore(step.current)}")
                    self._outcome.changes.append(f"restart the previous container {step.name}")
                    restarted.append(step.name)
            raise RefusalError("\n".join(lines), due=restarted) from None

    @contextmanager
    def _remembering_failure(self, step: _Step, forget_on_success: bool = False) -> Iterator[None]:
        server = step.launcher.server
        if not step.replaces or not self._engine.image(server.image):
            yield
            return
        inputs = digest(step.launcher.fingerprint, asdict(server), models.config_text(self._engine, server))
        self._failures.refuse_a_repeat(server.name, inputs)
        old_record = self._failures.folder / f"{server.name}-{inputs}"
        if old_failure := read_file(old_record):
            self._failures.refuse(old_failure.text)
        try:
            yield
        except RolloutError as error:
            self._failures.remember(server.name, inputs, str(error))
            raise
        if forget_on_success and not self._host.check_mode:
            self._failures.forget(server.name)
            old_record.unlink(missing_ok=True)
