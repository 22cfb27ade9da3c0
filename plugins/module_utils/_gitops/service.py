"""Sets a host up to pull, or takes that away.

The caller may be a pulled run. So the service is never restarted, files are replaced in one step, and settings
with which the next run could not fetch are refused: no later commit could mend them.
"""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .._common import process
from .._common.errors import RefusalError
from .._common.files import MANAGED, File, read_file, task_scratch, write_file
from .._common.outcome import Outcome
from .._common.systemd import unit_state
from . import state, units
from .environment import Environment, find_python, wheel_source
from .layout import TIMER, Layout, json_file, load, own_file
from .repository import Repository, process_environment
from .settings import NEEDS_DEPLOY_KEY, PGP_KEY, Settings, is_private_key


@dataclass(frozen=True)
class Wanted:
    settings: Settings
    program: Path
    requirements: Path
    python: str = ""
    deploy_key: str = field(default="", repr=False)
    vault_password: str = field(default="", repr=False)
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Plan:
    before: Mapping[Path, File | None]
    after: Mapping[Path, File | None]
    install: Environment | None
    enable: bool
    start: bool
    reload: bool

    @property
    def stale(self) -> list[Path]:
        return [path for path, file in self.after.items() if file != self.before[path]]

    @property
    def changes(self) -> list[str]:
        changes = [f"install {self.install.path}"] if self.install else []
        changes += [f"{'write' if self.after[path] else 'delete'} {path}" for path in self.stale]
        return changes + [f"enable {TIMER}"] * self.enable + [f"start {TIMER}"] * self.start


def converge(layout: Layout, wanted: Wanted, task_folder: Path, check_mode: bool) -> Outcome:
    os.umask(0o022)
    with task_scratch(task_folder) as scratch:
        return _converge(layout, wanted, scratch, check_mode)


def _converge(layout: Layout, wanted: Wanted, scratch: Path, check_mode: bool) -> Outcome:
    # Everything is first tried in the scratch folder, so that a refusal leaves the host as it was.
    trial = Layout(scratch / "trial")
    for path, file in _config(trial, wanted, layout).items():
        write_file(path, file)
    variables = process_environment(trial)
    environment = Environment.of(layout, find_python(wanted.python, variables["PATH"]), wanted.requirements)
    _require_programs(wanted.settings, variables["PATH"])

    plan = _plan(layout, wanted, environment)
    if any(path.parent == layout.config for path in plan.stale):
        repository = Repository(trial, wanted.settings)
        repository.accept(repository.fetch())
    if plan.install:
        environment.gather(scratch, {**variables, **wheel_source(wanted.settings.wheel_dir)})

    outcome = Outcome(plan.changes)
    for path in (layout.settings, layout.launcher, layout.service, layout.timer):  # the others are secret or binary
        if path in plan.stale:
            outcome.add_diff(str(path), *(getattr(files[path], "text", "") for files in (plan.before, plan.after)))
    if outcome.changes and not check_mode:
        with _alone(layout):
            _apply(layout, plan, scratch)
    return outcome


def remove(layout: Layout, check_mode: bool) -> Outcome:
    _refuse_what_is_not_ours(layout)
    settings = _installed_settings(layout)
    files = [layout.timer, layout.launcher, *([settings.metrics_file] if settings else [])]
    ours = (*files, layout.config, layout.service, layout.home, layout.state)
    outcome = Outcome([f"delete {path}" for path in ours if path.exists()])
    if outcome.changes and not check_mode:
        if layout.timer.exists():
            process.run("systemctl", "disable", "--now", TIMER)
        for path in files:
            write_file(path, None)
        shutil.rmtree(layout.config, ignore_errors=True)
        if not state.is_running(layout):
            state.remove_what_a_run_needs(layout)
        process.run("systemctl", "daemon-reload")
        process.run("systemctl", "reset-failed", layout.service.name, check=False)
    return outcome


def _config(layout: Layout, wanted: Wanted, installed: Layout) -> dict[Path, File | None]:
    """A secret that is not given stays as installed, so that it need not be in Git."""
    settings = wanted.settings
    settings.check_secrets(wanted.deploy_key, wanted.vault_password)
    # ssh takes no key with CRLF or without its last newline.
    key = wanted.deploy_key.replace("\r\n", "\n").strip() + "\n"
    deploy_key = own_file(key) if wanted.deploy_key else read_file(installed.deploy_key)
    if settings.over_ssh and not (deploy_key and is_private_key(deploy_key.text)):
        raise RefusalError(NEEDS_DEPLOY_KEY)
    password = own_file(wanted.vault_password) if wanted.vault_password else read_file(installed.vault_password)
    if settings.vault_password_file and not Path(settings.vault_password_file).is_file():
        raise RefusalError(
            f"gitops_vault_password_file is {settings.vault_password_file!r}; this host has no such file"
        )
    if installed.config in Path(settings.vault_password_file).parents:
        raise RefusalError(
            f"gitops_vault_password_file is {settings.vault_password_file!r}; keep it elsewhere, "
            f"since the role deletes files in {installed.config}"
        )
    return {
        layout.deploy_key: own_file(deploy_key.content) if deploy_key else None,
        layout.vault_password: own_file(password.content) if password and not settings.vault_password_file else None,
        layout.known_hosts: own_file("".join(f"{line.strip()}\n" for line in settings.known_hosts)),
        layout.variables: json_file(dict(wanted.variables)),
        layout.settings: json_file(settings),
    }


def _require_programs(settings: Settings, path: str) -> None:
    needed = {
        "systemctl": True,
        "git": True,
        "ssh": settings.over_ssh,
        "ssh-keygen": bool(settings.ssh_signers),
        "gpg": any(PGP_KEY in signer for signer in settings.signers),
    }
    if missing := [name for name, is_needed in needed.items() if is_needed and not shutil.which(name, path=path)]:
        raise RefusalError(f"A host that pulls needs {' and '.join(missing)}; install that first")


def _refuse_what_is_not_ours(layout: Layout) -> None:
    for path in (layout.launcher, layout.service, layout.timer):
        if (found := read_file(path)) and MANAGED not in found.text and not layout.settings.exists():
            raise RefusalError(f"{path} exists and was not made by this role; move it away, and run again")


def _plan(layout: Layout, wanted: Wanted, environment: Environment) -> Plan:
    _refuse_what_is_not_ours(layout)
    after = {
        **_config(layout, wanted, layout),
        layout.program: own_file(wanted.program.read_bytes(), 0o644),
        layout.launcher: units.launcher(layout, environment.python),
        layout.service: units.service(layout),
        layout.timer: units.timer(wanted.settings),
    }
    installed = _installed_settings(layout)
    if installed and installed.metrics_file != wanted.settings.metrics_file:
        after[installed.metrics_file] = None
    before = {path: read_file(path) for path in after}
    timer = unit_state(TIMER)
    return Plan(
        before,
        after,
        install=None if environment.is_installed else environment,
        enable=timer["UnitFileState"] != "enabled",
        # NeedDaemonReload tells of a run that was cut off after it wrote the timer.
        start=timer["ActiveState"] != "active"
        or timer["NeedDaemonReload"] == "yes"
        or before[layout.timer] != after[layout.timer],
        reload=any(before[path] != after[path] for path in (layout.service, layout.timer)),
    )


def _installed_settings(layout: Layout) -> Settings | None:
    try:
        settings: Settings | None = load(Settings, layout.settings)
    except RefusalError:  # spoilt by hand, which is drift like any other
        return None
    return settings


def _apply(layout: Layout, plan: Plan, scratch: Path) -> None:
    if plan.install and not plan.install.is_installed:
        plan.install.install(scratch)
    layout.config.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in plan.stale:
        write_file(path, plan.after[path])
    if plan.reload or plan.start:
        process.run("systemctl", "daemon-reload")
    if plan.enable:
        process.run("systemctl", "enable", TIMER)
    if plan.start:
        process.run("systemctl", "restart", TIMER)
    if plan.install:
        # The one before stays, since a run that is under way uses it.
        in_use = "".join(getattr(files[layout.launcher], "text", "") for files in (plan.before, plan.after))
        for path in layout.environments.iterdir():
            if path.name not in in_use:
                shutil.rmtree(path)


@contextmanager
def _alone(layout: Layout) -> Iterator[None]:
    """A push and a pull may both be about to install the same environment."""
    layout.home.mkdir(mode=0o755, parents=True, exist_ok=True)
    (layout.home / "lock").touch(mode=0o600)
    with (layout.home / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
