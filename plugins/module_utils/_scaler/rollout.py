"""Installs or changes the daemon. What does not come up is put back as it was, and remembered."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import MANAGED, File, read_file, write_file
from .._common.outcome import Outcome
from .._common.process import run
from .._common.systemd import unit_state
from . import layout, releases
from .cluster import Identity, Slurm
from .jar import Jar
from .layout import LAUNCHER, SERVICE, UNIT, Record
from .releases import RELEASES, Release

_START_SECONDS = 90
_NO_SUCH_GROUP = "AS.2007"

Files = Mapping[Path, "File | None"]


@dataclass(frozen=True)
class Wanted:
    release: str
    config: bytes = field(repr=False)
    directory: Path
    bundle: Path | None  # given when the release is not installed yet
    retry_failed: bool = False
    observe: bool = False
    take_over: bool = False
    groups_exist: bool = True

    def tolerates(self, finding: Mapping[str, Any]) -> bool:
        if finding["link"] == "jar":
            return self.take_over
        return not self.groups_exist and _NO_SUCH_GROUP in finding["detail"]

    @property
    def config_path(self) -> Path:
        return self.directory / layout.CONFIG_NAME


@dataclass(frozen=True)
class Plan:
    before: Files
    after: Files
    folders: Mapping[Path, int]  # with the mode for one that is missing
    state: Path
    fingerprint: str
    start: bool
    enable: bool
    jar: Jar | None  # to stop

    @property
    def stale(self) -> list[Path]:
        return [path for path, file in self.after.items() if file != self.before[path]]


def converge(wanted: Wanted, scratch: Path, check_mode: bool, diff_mode: bool) -> Outcome:
    os.umask(0o022)
    record = Record.load()
    release = Release(RELEASES / wanted.release, wanted.observe)

    # Everything is first tried from the scratch folder, so that a refusal leaves the host as it was.
    candidate = release
    if not release.is_installed:
        candidate = Release(scratch / "release", wanted.observe)
        candidate.install(_bundle(wanted))
    draft = scratch / layout.CONFIG_NAME
    write_file(draft, File(wanted.config, 0o600))
    settings = candidate.require("check-config", draft, "The scaler's config is not valid")["settings"]
    heading = "The scaler cannot work here yet, and nothing was changed"
    findings = candidate.require("preflight", draft, heading, tolerated=wanted.tolerates)["findings"]
    jar = next((Jar.running_as(finding["pid"]) for finding in findings if finding["link"] == "jar"), None)

    plan = _plan(wanted, settings, release, record, jar)
    if plan.fingerprint == record.failed_fingerprint and not wanted.retry_failed:
        raise RefusalError(
            "This version and config failed to start before, and were not tried again. "
            f"Change either, or run with -e scaler_retry_failed=true.\n{record.failure}"
        )
    outcome = Outcome(_changes(plan, release), warnings=[item["detail"] for item in findings if item["advisory"]])
    if foreign := _groups_of_another_cluster(findings, settings):
        if not check_mode and not wanted.observe:  # in check mode, scaler_cloud has not yet marked what it takes over
            raise RefusalError(f"{heading}:\n{foreign}")
        outcome.warnings.append(foreign)
    if diff_mode:
        _add_diffs(outcome, plan, wanted.config_path, settings, candidate)
    if outcome.changes and not check_mode:
        outcome.warnings += _apply(plan, wanted, release, record)
        if not wanted.observe:
            with suppress(RefusalError):  # until a later change records it, it follows from this machine
                _identity(settings).record()
    return outcome


def _identity(settings: dict[str, Any]) -> Identity:
    return Identity.of(Slurm(settings["slurm"]["bin-dir"], settings["slurm"]["conf"]))


def _groups_of_another_cluster(findings: list[dict[str, Any]], settings: dict[str, Any]) -> str:
    marked = [finding for finding in findings if finding["made_for"]]
    own = _identity(settings).id if marked else ""
    return "\n".join(
        f"{finding['detail']}, and this is {own}. Give this cluster a group of its own, or take that one over "
        "with scaler_cloud's adopt and take_over_from"
        for finding in marked
        if finding["made_for"] != own
    )


def _plan(wanted: Wanted, settings: dict[str, Any], release: Release, record: Record, jar: Jar | None) -> Plan:
    config = wanted.config_path
    log_dir = Path(settings["daemon"]["log-dir"] or wanted.directory)
    state_dir = Path(settings["daemon"]["state-dir"])
    folders = {state_dir: 0o700, log_dir: 0o755}
    ours = {
        config: File(wanted.config, 0o600),
        UNIT: layout.unit(release, config, state_dir, log_dir),
        LAUNCHER: layout.launcher(release, config),
    }
    fingerprint = hashlib.sha256(b"\0".join(file.content for file in ours.values())).hexdigest()
    for path in (UNIT, LAUNCHER):
        if (found := read_file(path)) and MANAGED not in found.text and not record.release:
            raise RefusalError(f"{path} exists and was not made by this role; move it away, and run again")

    after: dict[Path, File | None] = {}
    if record.config != str(config):
        predecessor = layout.predecessor_of(config)
        if (found := read_file(config)) and not predecessor.exists():
            after[predecessor] = File(found.content, 0o600)
        if record.config:  # scaler_dir has changed
            after.update(layout.without_our_config(Path(record.config)))
    after.update(ours)
    before = {path: read_file(path) for path in after}

    service = unit_state(SERVICE)
    # The record tells of a run that was cut off after it wrote the files, before it restarted.
    outdated = fingerprint != record.fingerprint or not release.is_installed
    rewritten = any(getattr(before[path], "content", None) != ours[path].content for path in (config, UNIT))
    missing = any(not folder.exists() for folder in folders)
    start = outdated or rewritten or missing or service["ActiveState"] != "active" or jar is not None
    enable = service["UnitFileState"] != "enabled"
    return Plan(before, after, folders, state_dir / "state.json", fingerprint, start, enable, jar)


def _changes(plan: Plan, release: Release) -> list[str]:
    changes = [] if release.is_installed else [f"install {release.path}"]
    changes += [f"stop the Java scaler, process {plan.jar.pid}"] if plan.jar else []
    changes += [f"{'write' if plan.after[path] else 'delete'} {path}" for path in plan.stale]
    changes += [f"enable {SERVICE}"] * plan.enable
    return changes + [f"{'restart' if plan.before[UNIT] else 'start'} {SERVICE}"] * plan.start


def _add_diffs(outcome: Outcome, plan: Plan, config: Path, settings: dict[str, Any], candidate: Release) -> None:
    if config in plan.stale:
        # The daemon's reading of each file is shown, never a file itself: even a comment may hold a key.
        old = candidate.ask("check-config", config).get("settings") if plan.before[config] else {}
        before, after = "(not valid)\n" if old is None else _as_lines(old), _as_lines(settings)
        outcome.add_diff(str(config), before, after + "(a secret, a comment or the mode differs)\n" * (before == after))
    for path in (UNIT, LAUNCHER):
        if path in plan.stale:
            outcome.add_diff(str(path), *(getattr(files[path], "text", "") for files in (plan.before, plan.after)))


def _as_lines(settings: dict[str, dict[str, Any]]) -> str:
    values = ((f"{section}.{key}", value) for section, keys in settings.items() for key, value in keys.items())
    return "".join(f"{key}: {value}\n" for key, value in values if value not in (None, ""))


def _apply(plan: Plan, wanted: Wanted, release: Release, record: Record) -> list[str]:
    if not release.is_installed:
        release.install(_bundle(wanted))
    warnings: list[str] = []
    if wanted.observe and record.config and not record.observing:  # an observer would leave our drains for good
        run("systemctl", "stop", SERVICE)
        record.installed.require("release", Path(record.config), "The scaler is stopped, but could not clean up")
    old_state = read_file(plan.state)
    if plan.jar:
        record.jar_command = plan.jar.shell_line
        record.save()
        plan.jar.stop()
    try:
        for folder, mode in plan.folders.items():
            folder.mkdir(mode=mode, parents=True, exist_ok=True)
        _write(plan.after, plan)
        if plan.start:
            run("systemctl", "restart", SERVICE)
            warnings = _wait_for_first_round(release, wanted.config_path)
    except (RefusalError, OSError) as error:
        record.failed_fingerprint, record.failure = plan.fingerprint, str(error)
        ending = _roll_back(plan, record, release, wanted.config_path, old_state)
        raise RefusalError(f"The scaler did not come up. {ending}\n{error}") from None
    run("systemctl", "enable", SERVICE)
    config = str(wanted.config_path)
    Record(wanted.release, config, plan.fingerprint, observing=wanted.observe, jar_command=record.jar_command).save()
    releases.prune(keep=wanted.release)
    return warnings


def _roll_back(plan: Plan, record: Record, failed: Release, config: Path, old_state: File | None) -> str:
    run("systemctl", "stop", SERVICE, check=False)
    if not record.config or record.observing:  # no daemon follows that would tend what a first round has begun
        run(*failed.command, "release", "--config", config, check=False)
    _write(plan.before, plan)
    with suppress(OSError):  # if that keeps the old version from running, the message says so
        _put_back_state(plan.state, old_state)
    record.save()
    if plan.before[UNIT]:
        run("systemctl", "restart", SERVICE, check=False)
    if plan.jar:
        plan.jar.start()
        return "The Java scaler was started again."
    if not plan.before[UNIT]:
        return "Its service was removed."
    if not record.config:  # a first run was cut off
        return "Its files were put back as they were, but no version has come up here yet."
    try:
        _wait_for_first_round(record.installed, Path(record.config))
    except RefusalError as error:
        return (
            "The previous version and config were put back, but do not come up either, so NO SCALER IS AT WORK.\n"
            f"The previous one: {error}\nThe new one:"
        )
    return "The previous version and config were started again."


def _put_back_state(path: Path, old: File | None) -> None:
    """A daemon refuses a later format than its own. In the same format, the newer state knows more."""
    if _format_of(read_file(path)) != _format_of(old):
        path.unlink(missing_ok=True)  # first, since the old version runs without a state if there is no room for it
        write_file(path, old)


def _format_of(state: File | None) -> object:
    try:
        return json.loads(state.content)["version"] if state else None
    except (ValueError, KeyError, TypeError):
        return None


def _write(files: Files, plan: Plan) -> None:
    for path in plan.stale:
        write_file(path, files[path])
    run("systemctl", "daemon-reload")


def _wait_for_first_round(release: Release, config: Path) -> list[str]:
    """Returns what went wrong in that round without stopping it."""
    deadline = time.monotonic() + _START_SECONDS
    pid = unit_state(SERVICE)["MainPID"]
    while time.monotonic() < deadline and pid != "0" and unit_state(SERVICE)["MainPID"] == pid:
        status = release.ask("status", config)
        if status["ok"] and str(status["pid"]) == pid and status["picture"]:
            return [*status["errors"], *status["picture"]["warnings"]]
        time.sleep(0.5)
    journal = run("journalctl", "--unit", SERVICE, "--lines=12", "--output=cat", "--no-pager", check=False)
    raise RefusalError(f"It finished no round. Its journal ends:\n{journal.stdout.strip()}")


def _bundle(wanted: Wanted) -> Path:
    if wanted.bundle is None:
        raise RefusalError(f"release {wanted.release} was deleted during this run; run again")
    return wanted.bundle
