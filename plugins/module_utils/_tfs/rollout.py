"""Brings a host's servers to what is declared: `prepare` risks nothing, and `switch` undoes itself if it fails."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from .._common.errors import RefusalError
from .._common.files import File, read_file, write_file
from .._common.outcome import Outcome
from . import image, logs, models
from .engine import LABEL, Container, Engine
from .files import locked, make_folder, own_file
from .launch import Launcher, memo_of
from .site import Server, Site, digest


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
    def due(self) -> bool:
        return self.replaces or not (self.current and self.current.running)


@contextmanager
def _outliving_the_connection() -> Iterator[None]:
    """A dropped SSH connection must not end a switch between stopping a server and starting one."""
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


class Rollout:
    def __init__(self, site: Site, files: Sequence[image.LayerFile], check_mode: bool) -> None:
        self._site = site
        self._engine = Engine(site.engine, site.engine_socket)
        self._files = files
        self._check_mode = check_mode
        self._outcome = Outcome()

    def recover(self) -> Outcome:
        with self._turn():
            self._undo_cut_off_switches()
        return self._outcome

    def configure(self) -> Outcome:
        with self._turn():
            self._write_config()
        return self._outcome

    def prepare(self) -> Outcome:
        with self._turn():
            self._undo_cut_off_switches()
            steps = [step for step in map(self._plan, self._site.present) if step.due]
            with self._tending_the_old_servers():
                for step in steps:
                    self._prepare(step)
            leaving = [server.name for server in self._leaving()]
        self._outcome.details["due"] = [step.name for step in steps] + leaving
        return self._outcome

    def survey(self) -> Outcome:
        """Changes nothing, and says whether a rollout would change nothing either."""
        settled = not (
            any(self._plan(each).due for each in self._site.present) or self._leaving() or self._stale_config()
        )
        if settled:
            self._warn_of_strays()  # since no switch will follow
        self._outcome.details["settled"] = settled
        return self._outcome

    def switch(self) -> Outcome:
        with self._turn(), _outliving_the_connection():
            for server in self._leaving():
                if self._change(f"remove {server.name}"):
                    self._engine.remove_ours(f"{server.name}.next")
                    self._engine.remove_ours(server.name)
            self._write_config()
            with self._tending_the_old_servers():
                for step in map(self._plan, self._site.present):
                    if step.due:
                        with self._remembering_failure(step):
                            self._switch(step)
        self._warn_of_strays()
        return self._outcome

    def _turn(self) -> AbstractContextManager[None]:
        return nullcontext() if self._check_mode else locked(Path(self._site.directory))

    def _change(self, change: str) -> bool:
        """Says whether to make it."""
        self._outcome.changes.append(change)
        return not self._check_mode

    def _plan(self, server: Server) -> _Step:
        return _Step(
            Launcher.declared(self._engine, self._site, server, self._files), self._engine.container(server.name)
        )

    def _leaving(self) -> list[Server]:
        absent = [server for server in self._site.servers if server.state == "absent"]
        return [server for server in absent if (found := self._engine.container(server.name)) and found.fingerprint]

    def _undo_cut_off_switches(self) -> None:
        """A successor beside a stopped server is what a run leaves if it is killed in the middle of a switch."""
        for server in self._site.present:
            successor = self._engine.container(f"{server.name}.next")
            if not successor or not successor.ours:
                continue
            step = self._plan(server)
            if step.current and not step.current.active and self._change(f"bring {server.name} back"):
                with _outliving_the_connection():
                    self._engine.attempt("stop", f"{server.name}.next")  # it holds the ports
                    restored = self._restore(step.launcher, step.current)
                    self._engine.remove_ours(f"{server.name}.next")  # last, so that this can be cut off too
                self._outcome.warnings.append(f"An earlier switch of {server.name} was cut off, and {restored}")
            elif not step.current and successor.running and self._change(f"finish the switch of {server.name}"):
                # Under its own name, it is what the next switch falls back on.
                self._engine("rename", f"{server.name}.next", server.name)
                if not step.launcher.comes_back(successor):
                    self._engine("rename", server.name, f"{server.name}.next")

    def _prepare(self, step: _Step) -> None:
        launcher, server = step.launcher, step.launcher.server
        if step.current and not step.current.fingerprint and not server.take_over:
            raise RefusalError(f"The container {server.name} was made by hand; set take_over: true to replace it")
        with self._remembering_failure(step):
            missing = launcher.image != server.image and not self._engine.image(launcher.image)
            if missing and self._change(f"make {launcher.image} from {server.image}"):
                image.derive(self._engine, self._site, server.image, self._files, launcher.image)
            if self._check_mode or not step.replaces:
                return
            try:
                launcher.check_image()
                if server.strategy == "start_first":
                    launcher.try_out()
            except RefusalError as refusal:
                raise _RolloutError(
                    f"The new {server.name} failed its trial, so nothing was switched: {refusal}"
                ) from None

    def _stale_config(self) -> list[tuple[Path, File | None, File]]:
        """Each of the logger's files that differs, as it is and as it should be."""
        if not self._site.logging or not self._site.present:
            return []
        wanted = {self._site.config_folder / name: text for name, text in logs.config_files(self._site.logging).items()}
        files = [(path, read_file(path), own_file(content)) for path, content in wanted.items()]
        return [(path, before, after) for path, before, after in files if before != after]

    def _write_config(self) -> None:
        for path, before, after in self._stale_config():
            self._outcome.add_diff(str(path), before.text if before else "", after.text)
            if self._change(f"write {path}"):
                make_folder(path.parent)
                write_file(path, after)

    def _switch(self, step: _Step) -> None:
        engine, launcher, name = self._engine, step.launcher, step.name
        successor = f"{name}.next"
        if not step.replaces:
            if self._change(f"start {name}"):
                engine.remove_ours(successor)
                engine("stop", name)  # it may be restarting over and over
                launcher.start(name)
            return
        before = memo_of(step.current).get("description", "") if step.current else ""
        self._outcome.add_diff(f"container {name}", before, launcher.describe())
        if not self._change(f"{'replace' if step.current else 'create'} {name}"):
            return
        # The previous container keeps its name until its successor serves, so a run that is cut off loses nothing.
        was_cut_off = engine.remove_ours(successor)
        was_active = bool(step.current and step.current.active)
        try:
            launcher.create(successor)
            if step.current:  # even if it was not running just then: it may be restarting over and over
                engine("stop", name)
            launcher.start(successor)
        except Exception as error:  # whatever it was, the previous one must come back
            leftover = ""
            try:
                engine.remove_ours(successor)
            except (RefusalError, OSError) as refusal:
                leftover = f"\n{successor} could not be removed: {refusal}"
            restored = (
                self._restore(launcher, step.current)
                if step.current and (step.current.ours or was_active or was_cut_off)
                else "nothing is serving"
            )
            raise _RolloutError(f"The new {name} failed, and {restored}: {error}{leftover}") from None
        if step.current and not step.current.fingerprint:
            self._keep_handmade(name, step.current)
        engine.remove_ours(name)
        engine("rename", successor, name)

    def _restore(self, launcher: Launcher, previous: Container) -> str:
        with suppress(OSError):  # serving matters more, and verify reports a log that cannot be written
            launcher.give_log_folder(previous)
        started = self._engine.attempt("start", launcher.server.name)
        if started.returncode:
            return f"THE PREVIOUS ONE DID NOT START AGAIN ({started.stderr.strip()})"
        return "the previous one is back" if launcher.comes_back(previous) else "THE PREVIOUS ONE IS NOT SERVING EITHER"

    def _keep_handmade(self, name: str, container: Container) -> None:
        kept = f"{name}.handmade-{time.strftime('%Y%m%d-%H%M%S')}"
        self._engine("rename", name, kept)
        self._outcome.changes.append(f"keep the hand-made {name} as {kept}")
        restarts = container.inspected["HostConfig"]["RestartPolicy"]["Name"] == "always"
        # Podman before 5.1 cannot change the policy.
        if restarts and self._engine.attempt("update", "--restart=no", kept).returncode:
            self._outcome.warnings.append(
                f"{kept} has the restart policy always, and could take {name}'s ports after a reboot; "
                "remove it once you no longer need it"
            )

    @contextmanager
    def _tending_the_old_servers(self) -> Iterator[None]:
        """A failed rollout can stand for days, and must not hold up a rate, an input to omit or a restart."""
        try:
            yield
        except RefusalError as refusal:
            lines, due = [str(refusal), *self._outcome.warnings], []
            try:
                self._write_config()
            except OSError as error:
                lines.append(f"The logger's settings could not be written: {error}")
            for step in map(self._plan, self._site.present):
                if step.current and step.current.ours and not step.current.running:
                    due.append(step.name)
                    if self._change(f"start {step.name}"):
                        self._engine.attempt("stop", step.name)  # it may be restarting over and over
                        lines.append(f"{step.name} was not running, and {self._restore(step.launcher, step.current)}")
            changes = self._outcome.changes
            raise RefusalError("\n".join(lines), changed=bool(changes), changes=changes, due=due) from None

    @contextmanager
    def _remembering_failure(self, step: _Step) -> Iterator[None]:
        if not step.replaces or not self._engine.image(step.launcher.server.image):
            yield
            return
        server = step.launcher.server
        inputs = digest(step.launcher.fingerprint, asdict(server), models.config_text(self._engine, server))
        record = Path(self._site.directory, "failed", f"{server.name}-{inputs}")
        if earlier := read_file(record):
            if not self._site.retry_failed:
                raise RefusalError(
                    "This rollout failed before, and is not tried again until its inputs change or "
                    f"tfs_logging_retry_failed is true. {earlier.text}"
                )
            if not self._check_mode:
                record.unlink()
        try:
            yield
        except _RolloutError as error:
            write_file(record, own_file(str(error).encode(), 0o600))
            raise

    def _warn_of_strays(self) -> None:
        names = self._engine("ps", f"--filter=label={LABEL}", "--format={{.Names}}").split()
        declared = {server.name for server in self._site.servers}
        for name in sorted(name for name in set(names) - declared if not name.startswith("tfs-build-")):
            if (found := self._engine.container(name)) and found.ours:
                self._outcome.warnings.append(
                    f"{name} runs, but is not in tfs_logging_servers; state: absent removes it"
                )


class _RolloutError(RefusalError):
    """The new server itself failed, so trying the same again would do no good."""
