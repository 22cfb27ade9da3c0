"""The `scaler` command."""

from __future__ import annotations

import argparse
import json
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from . import checks, config_file, display, exclusion, logs, sandbox, watchdog
from .clock import SystemClock
from .cloud.connection import CloudError
from .cloud.model import Cloud
from .daemon import Daemon
from .demand.estimate import estimate
from .errors import ConfigError, ScalerError
from .observer import partition_features
from .planning import planner, slurm_only, stalls
from .planning.rules import Rules
from .release import release
from .replay import options as replay_options
from .slurm.commands import SlurmCommands
from .state import FileStore, Memory, Orders, VolatileStore
from .status import Picture, Status

log = logging.getLogger(__name__)

DEFAULT_CONFIG = "/data/scalerConfig.yaml"


@dataclass(frozen=True)
class Answer:
    data: dict[str, Any]
    lines: Iterable[str]
    ok: bool = True


class Site:
    """The real services, each reached only when a command first needs it."""

    def __init__(self, arguments: argparse.Namespace, trusted_only: bool) -> None:
        self.arguments = arguments
        self.config_path: Path = arguments.config.absolute()
        self.settings = config_file.load(self.config_path, trusted_only)
        self.state_dir = Path(self.settings.daemon.state_dir)
        self.store = FileStore(self.state_dir, next(iter(self.settings.all_pools.values())).group)
        # The daemon spreads its questions about single jobs over its rounds; a command has only one.
        lookup_seconds = 0.25 if arguments.command == "run" else 5
        self.slurm = SlurmCommands(self.settings.slurm.bin_dir, self.settings.slurm.conf, lookup_seconds)
        self.clock = SystemClock()
        self.host = socket.gethostname().partition(".")[0]

    @cached_property
    def clouds(self) -> Mapping[str, Cloud]:
        from .cloud import huawei  # the SDKs take most of a second to import

        return huawei.groups(self.settings)

    def daemon(self) -> Daemon:
        if self.arguments.observe:  # what it would have done must not become a brake later
            return Daemon(
                self.settings, self.slurm, self.clouds, self.clock, VolatileStore(), self.host, observing=True
            )
        return Daemon(self.settings, self.slurm, self.clouds, self.clock, self.store, self.host, exclusion.JarWatch())

    def status(self) -> Status:
        return Status.read(self.state_dir).model_copy(update={"running": exclusion.is_running(self.state_dir)})

    def fresh_picture(self) -> Picture | None:
        status = self.status()
        return (
            status.picture if status.running and status.picture and status.picture.is_fresh(self.clock.now()) else None
        )


def check_config(site: Site) -> Answer:
    """Validate the file. Talks to nothing."""
    settings = site.settings.model_dump(mode="json", by_alias=True)  # with secrets masked
    return Answer({"settings": settings}, [f"{site.config_path} is valid"])


def demand(site: Site) -> Answer:
    """Show how many more nodes the queue could use, and why each waiting job counts or not. Reads Slurm only."""
    rules, cluster = Rules.from_settings(site.settings), site.slurm.read()
    now, memory, picture = site.clock.now(), Memory(), None
    with suppress(PermissionError, ScalerError):  # what a daemon knows is added if there is one, and we may read it
        memory, picture = site.store.load(), site.fresh_picture()
    steady = memory.steady_time(site.clock)
    if picture and picture.supplies:
        supplies, spares, limit = picture.supplies, picture.spares_needed, picture.growth_limit
    else:
        features = partition_features(site.slurm, cluster, rules.partitions)
        memories = {name: memory.of(pool.group) for name, pool in site.settings.all_pools.items()}
        supplies, spares, limit = slurm_only.supplies(cluster, rules, features, memories, steady), 0, None
    shelved, one_more = stalls.shelved(memory.stalls, steady), stalls.one_more(memory.stalls)
    result = estimate(cluster, supplies, rules.job_wait_time, now, shelved, one_more)

    verdicts = list(result.verdicts)
    if job := site.arguments.job:
        verdicts = [verdict for verdict in verdicts if verdict.job.partition("_")[0] == job.partition("_")[0]]
        if not verdicts:
            raise ScalerError(f"job {job} is not waiting; see `scontrol show job {job}`")
    data = {
        "nodes_needed": result.nodes_needed + spares,
        "pools": {name: share.nodes for name, share in result.shares.items() if name},
        "growth_limit": limit,
        "jobs": [verdict._asdict() for verdict in verdicts],
    }
    return Answer(data, display.demand(result.nodes_needed + spares, spares, verdicts, limit))


def plan(site: Site) -> Answer:
    """Show what one round would do, and change nothing."""
    daemon = site.daemon()
    result = planner.plan(daemon.observer.look(daemon.memory), daemon.rules, daemon.memory)
    data = {
        "nodes_needed": sum(pool.need.nodes for pool in result.pools),
        "workload": sum(pool.report.value for pool in result.pools),
        "growth_limit": result.growth_limit,
        "actions": [{"action": str(action), "reason": action.reason} for action in result.actions],
        "warnings": [*result.unreadable, *result.warnings],
    }
    return Answer(data, display.plan(result))


def status(site: Site) -> Answer:
    """Show the running daemon's nodes, warnings and last decisions."""
    result = site.status()
    return Answer(result.model_dump(mode="json"), display.status(result), ok=result.running)


def preflight(site: Site) -> Answer:
    """Check that the keys, the group and Slurm's settings let a scaler work here."""
    return _findings(_preflight(site))


def verify(site: Site) -> Answer:
    """Check all that preflight does, and that the daemon is doing its work."""
    findings = _preflight(site)
    try:
        findings += checks.outcome(site.settings, site.slurm, site.status(), site.clock.now())
    except ScalerError as error:
        findings.append(checks.Finding("daemon", False, str(error)))
    return _findings(findings)


def hand_back(site: Site) -> Answer:
    """With the daemon stopped, take away its placeholders, drains, labels and protection. Removes no server."""
    with exclusion.sole_scaler(site.state_dir):
        # Even under --observe, since an earlier daemon may have left its marks.
        daemon = Daemon(site.settings, site.slurm, site.clouds, site.clock, site.store, site.host)
        done = list(release(site.slurm, site.clouds, site.clock, daemon.observer, daemon.rules, daemon.memory))
    return Answer({"done": done}, done or ["nothing of ours was left"])


def pause(site: Site) -> Answer:
    """Stop the daemon from changing anything, or only from scaling in, until `resume`. It outlasts restarts."""
    what = "scale-in" if site.arguments.scale_in else "everything"
    site.store.give(site.store.orders().model_copy(update={"paused": what, "reason": site.arguments.reason}))
    return Answer({"paused": what}, [f"{what} is paused until `scaler resume`"])


def resume(site: Site) -> Answer:
    """End a pause, protected mode and any back-off."""
    site.store.give(Orders(resumed_at=site.clock.now(), remove=site.store.orders().remove))
    return Answer({"paused": ""}, ["scaling goes on, with every brake lifted"])


def remove(site: Site) -> Answer:
    """Drain a node, and delete it with its server once its jobs have ended. Another is bought if one is needed."""
    name, picture = site.arguments.node, site.fresh_picture()
    if not picture or site.arguments.observe:
        raise ScalerError("only a daemon that is at work removes nodes; see `scaler status`")
    member = next((each for each in picture.members if name in (each.node, each.instance_name, each.instance_id)), None)
    if not member or not member.instance_id:
        raise ScalerError(f"{name} is no server of the scaler's groups; `scaler status` lists them")
    if not member.removable:
        raise ScalerError(f"{name} cannot be removed, because {member.detail}")
    orders, listed = site.store.orders(), {each.instance_id for each in picture.members}
    earlier = {key for key in orders.remove if key in listed or picture.unread_pools}
    site.store.give(orders.model_copy(update={"remove": sorted({*earlier, member.instance_id})}))
    lines = [f"{name} takes no more jobs, and will be deleted with its server"]
    if member.jobs:
        lines.append(f"That waits until these jobs have ended: {', '.join(member.jobs)}")
    if orders.paused:
        lines.append(f"That waits for `scaler resume`, since {orders.paused} is paused")
    return Answer({"instance_id": member.instance_id, "jobs": member.jobs}, lines)


def run(site: Site) -> Answer:
    """Run the daemon."""
    from . import metrics

    settings = site.settings
    with exclusion.sole_scaler(site.state_dir):
        if not site.arguments.observe and (pid := exclusion.running_jar()):
            raise ScalerError(f"the Java scaler runs as process {pid}; stop it first")
        log_dir = Path(settings.daemon.log_dir or site.config_path.parent)
        logs.to_file(log_dir, settings.daemon.log_days)
        sandbox.restart_once_writable(site.state_dir, log_dir)
        daemon = site.daemon()
        daemon.reporter.status.pid = os.getpid()
        daemon.reporter.publish = lambda current: current.write(site.state_dir)
        daemon.reporter.heartbeat = watchdog.feed
        if settings.daemon.metrics_listen != "off":
            metrics.serve(daemon.reporter.status, settings.daemon.metrics_listen)
        only = ", only to observe" * site.arguments.observe
        served = (f"group {pool.group} and partition {pool.partition}" for pool in settings.all_pools.values())
        log.info("started for %s%s", ", ".join(served), only)
        # Stopping between any two calls is safe, so there is nothing to finish first.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            while True:
                daemon.step()
        except KeyboardInterrupt:
            log.info("stopped")
        except Exception:
            log.exception("stopped by a fault of its own")
            return Answer({}, [], ok=False)
    return Answer({}, [])


def replay(arguments: argparse.Namespace) -> None:
    """Show the waits and the cost that past jobs would have had at each setting. Needs no keys and no Slurm."""
    from .replay import command

    for line in command.run(arguments):
        print(line)


def _preflight(site: Site) -> list[checks.Finding]:
    findings = checks.preflight(site.settings, site.slurm, site.clouds, site.clock, site.host, site.store.load())
    return checks.for_an_observer(findings) if site.arguments.observe else list(findings)


def _findings(findings: Sequence[checks.Finding]) -> Answer:
    data = {"findings": [asdict(finding) for finding in findings]}
    return Answer(data, display.findings(findings), ok=all(finding.ok for finding in findings))


COMMANDS: dict[str, Callable[[Site], Answer]] = {
    "check-config": check_config,
    "demand": demand,
    "plan": plan,
    "status": status,
    "preflight": preflight,
    "verify": verify,
    "pause": pause,
    "resume": resume,
    "remove": remove,
    "release": hand_back,
    "run": run,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scaler", description="Burst Slurm into a Huawei Cloud scaling group.")
    parser.add_argument("--observe", action="store_true", help="change nothing, and log what would be done")
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    default_config = os.environ.get("SCALER_CONFIG", DEFAULT_CONFIG)
    for name, function in (*COMMANDS.items(), ("replay", replay)):
        command = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        command.add_argument("--config", type=Path, default=default_config, metavar="FILE", help="default: %(default)s")
        if function is not run:
            command.add_argument("--json", action="store_true", help="answer in JSON")
        if function is demand:
            command.add_argument("job", nargs="?", metavar="JOB", help="say only why this job gets a node or not")
        if function is remove:
            command.add_argument("node", metavar="NODE", help="its name in Slurm, or its server's name or ID")
        if function is pause:
            command.add_argument("--scale-in", action="store_true", help="go on growing, and remove nothing")
            command.add_argument("--reason", default="", help="shown by status and in the log")
        if function is replay:
            replay_options.add_to(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    logs.to_console()
    try:
        if arguments.command == "replay":
            replay(arguments)
            return 0
        command = COMMANDS[arguments.command]
        answer = command(Site(arguments, trusted_only=command is not check_config))
    except (ScalerError, CloudError, OSError) as error:
        errors = error.faults if isinstance(error, ConfigError) else [str(error)]
        if arguments.json:
            print(json.dumps({"ok": False, "errors": errors}, indent=2))
        else:
            print(*(f"scaler: {line}" for line in errors), sep="\n", file=sys.stderr)
        return 1
    lines = [json.dumps({"ok": answer.ok, **answer.data}, indent=2)] if arguments.json else answer.lines
    for line in lines:
        print(line)
    return 0 if answer.ok else 1
