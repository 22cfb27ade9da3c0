"""The command `mlfleet-gitops`, which the timer runs too."""

from __future__ import annotations

import argparse
import dataclasses
import fcntl
import getpass
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from ....module_utils._common.errors import RefusalError
from ....module_utils._common.files import File, make_folder, write_file
from ....module_utils._common.records import load, load_if_intact, save
from ....module_utils._gitops import state
from ....module_utils._gitops.layout import NAME, Layout
from ....module_utils._gitops.settings import Settings
from ....module_utils._gitops.state import Pause, Run, Status
from . import report
from .pull import Pull


def main(layout: Layout) -> int:
    options = vars(_parser().parse_args())
    os.umask(0o022)
    try:
        return int(options.pop("command")(layout, state.require_settings(layout), **options))
    except PermissionError as error:
        print(f"{NAME}: {error}. Run this command as root.", file=sys.stderr)
    except (RefusalError, OSError) as error:
        print(f"{NAME}: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=NAME, description="Applies this host's configuration from a Git repository.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for command in (status, pause, resume, run):
        commands[command.__name__] = subparsers.add_parser(command.__name__, help=command.__doc__)
        commands[command.__name__].set_defaults(command=command)
    commands["status"].add_argument("--json", dest="as_json", action="store_true", help="print JSON instead of text")
    commands["pause"].add_argument("reason", nargs="*", help="why you pause; `status` shows it")
    commands["pause"].add_argument("--now", action="store_true", help="stop a run in progress instead of waiting")
    commands["run"].add_argument("--check", action="store_true", help="only show what would change, even if paused")
    return parser


def status(layout: Layout, settings: Settings, as_json: bool) -> int:
    """Show the last run. The exit status is 1 if it failed, or reported that the host differs from Git"""
    found = Status.read(layout)
    print(json.dumps(dataclasses.asdict(found), indent=2) if as_json else report.status_text(found, settings))
    return found.last_run is not None and found.last_run.result in ("failed", "drifted")


def pause(layout: Layout, _settings: Settings, reason: list[str], now: bool) -> int:
    """Stop pulling until `resume` is run, even after a reboot"""
    by = os.environ.get("SUDO_USER") or getpass.getuser()
    save(layout.pause, Pause(time.time(), by, " ".join(reason)))
    _write_metrics(layout)
    if state.is_running(layout):
        waiting = f"Waiting for the run in progress to end. To stop it instead, run: {NAME} pause --now"
        print("Stopping the run in progress." if now else waiting, flush=True)
    while state.is_running(layout):
        if now and (running := load_if_intact(Run, layout.current_run)):
            _stop(running.pid, layout)
        time.sleep(0.2)
    print(f"Pulling is paused. To resume, run: {NAME} resume")
    return 0


def resume(layout: Layout, _settings: Settings) -> int:
    """Start pulling again after a pause"""
    write_file(layout.pause, None)
    _write_metrics(layout)
    print("Pulling is resumed. The next run undoes any change by hand that is not in Git.")
    return 0


def run(layout: Layout, settings: Settings, check: bool) -> int:
    """Pull from Git and apply the playbook now"""
    make_folder(layout.state)
    layout.lock.touch(mode=0o600)  # whoever can open it can block every run
    with layout.lock.open() as lock:
        if not _try_lock(lock.fileno()):
            print("Another run is in progress, so this one does nothing. Try again when it has ended.")
            return os.EX_TEMPFAIL
        # Read while holding the lock, so that either `pause` sees this run, or this run sees the pause.
        if not check and (paused := load(Pause, layout.pause)):
            print(f"Pulling has been paused {paused}. To resume, run: {NAME} resume")
            return 0
        this = Run(time.time(), os.getpid())
        save(layout.current_run, this)
        Pull(layout, settings, this, lock.fileno()).perform(check or settings.mode == "report", diff=check)
        write_file(layout.current_run, None)
        if not check:
            _record(layout, this)
    if not layout.settings.exists():  # this run applied `gitops_state: absent`
        state.delete(*layout.needed_by_a_run)
    print(report.run_text(this))
    return this.result == "failed"


def _try_lock(descriptor: int) -> bool:
    for delay in (0, 0.2, 1):  # `is_running` holds the lock for an instant too
        time.sleep(delay)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _record(layout: Layout, this: Run) -> None:
    if this.result != "failed":
        this.last_success, this.last_success_commit = this.finished, this.commit
    elif previous := load_if_intact(Run, layout.last_run):
        this.last_success, this.last_success_commit = previous.last_success, previous.last_success_commit
    save(layout.last_run, this)
    _write_metrics(layout)


def _write_metrics(layout: Layout) -> None:
    if settings := load(Settings, layout.settings):  # read again, since a run may have changed or removed them
        text = report.metrics(load_if_intact(Run, layout.last_run), load(Pause, layout.pause), settings)
        write_file(settings.metrics_file, File(text))


def _stop(pid: int, layout: Layout) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        if bytes(layout.program) in Path(f"/proc/{pid}/cmdline").read_bytes():  # else the ID was reused
            os.kill(pid, signal.SIGTERM)
