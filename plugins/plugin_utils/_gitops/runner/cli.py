"""The command `mlfleet-gitops`, which the timer runs too."""

from __future__ import annotations

import argparse
import dataclasses
import getpass
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from ....module_utils._common.errors import RefusalError
from ....module_utils._common.files import write_file
from ....module_utils._gitops import state
from ....module_utils._gitops.layout import NAME, Layout, json_file, load, own_file
from ....module_utils._gitops.settings import Settings
from ....module_utils._gitops.state import Pause, Run, Status
from . import report
from .pull import Pull


def main(layout: Layout) -> int:
    options = vars(_parser().parse_args())
    os.umask(0o022)
    try:
        settings = load(Settings, layout.settings)
        if not settings:
            raise RefusalError("this host is not set up to pull; run the playbook mlfleet.ops.gitops")
        return int(options.pop("command")(layout, settings, **options))
    except PermissionError as error:
        print(f"{NAME}: {error}; run it as root", file=sys.stderr)
    except (RefusalError, OSError) as error:
        print(f"{NAME}: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=NAME, description="Keeps this host as a Git repository declares.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for command in (status, pause, resume, run):
        commands[command.__name__] = subparsers.add_parser(command.__name__, help=command.__doc__)
        commands[command.__name__].set_defaults(command=command)
    commands["status"].add_argument("--json", dest="as_json", action="store_true")
    commands["pause"].add_argument("reason", nargs="*", help="for whoever finds the host paused")
    commands["pause"].add_argument("--now", action="store_true", help="stop a run under way, and not wait for it")
    commands["run"].add_argument("--check", action="store_true", help="only show what it would change, even if paused")
    return parser


def status(layout: Layout, settings: Settings, as_json: bool) -> int:
    """Show the last run; exit with 1 if it failed or found drift"""
    found = Status.read(layout)
    print(json.dumps(dataclasses.asdict(found), indent=2) if as_json else report.status_text(found, settings))
    return found.last_run is not None and found.last_run.result in ("failed", "drifted")


def pause(layout: Layout, _settings: Settings, reason: list[str], now: bool) -> int:
    """Change nothing until resumed, even after a reboot"""
    by = os.environ.get("SUDO_USER") or getpass.getuser()
    write_file(layout.pause, json_file(Pause(time.time(), by, " ".join(reason))))
    _publish(layout)
    if state.is_running(layout):
        print(
            "Stopping the run under way." if now else "Waiting for the run under way; --now would stop it.", flush=True
        )
    while state.is_running(layout):
        if now and (running := load(Run, layout.current_run)):
            _stop(running.pid, layout)
        time.sleep(0.2)
    print(f"Paused. To go on: {NAME} resume")
    return 0


def resume(layout: Layout, _settings: Settings) -> int:
    """End the pause"""
    write_file(layout.pause, None)
    _publish(layout)
    print("Resumed. The next run undoes whatever is not in Git.")
    return 0


def run(layout: Layout, settings: Settings, check: bool) -> int:
    """Pull and converge now"""
    with state.run_lock(layout) as lock:
        if lock is None:
            print("Another run is under way, so this one does nothing.")
            return os.EX_TEMPFAIL
        # Read with the lock held, so that `pause` either sees this run or is seen by it.
        if not check and (paused := load(Pause, layout.pause)):
            print(f"Paused {paused}")
            return 0
        this = Run(time.time(), os.getpid())
        write_file(layout.current_run, json_file(this))
        Pull(layout, settings, this, lock).perform(check or settings.mode == "report", diff=check)
        write_file(layout.current_run, None)
        if not check:
            _record(layout, this)
    if not layout.settings.exists():
        state.remove_what_a_run_needs(layout)
    print(report.run_text(this))
    return this.result == "failed"


def _record(layout: Layout, this: Run) -> None:
    if this.result != "failed":
        this.last_success, this.last_success_commit = this.finished, this.commit
    elif previous := load(Run, layout.last_run):
        this.last_success, this.last_success_commit = previous.last_success, previous.last_success_commit
    write_file(layout.last_run, json_file(this))
    _publish(layout)


def _publish(layout: Layout) -> None:
    if settings := load(Settings, layout.settings):  # read anew, since a run may have changed or removed them
        text = report.metrics(load(Run, layout.last_run), load(Pause, layout.pause), settings)
        write_file(settings.metrics_file, own_file(text, 0o644))


def _stop(pid: int, layout: Layout) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        if bytes(layout.program) in Path(f"/proc/{pid}/cmdline").read_bytes():  # else the ID has passed to another
            os.kill(pid, signal.SIGTERM)
