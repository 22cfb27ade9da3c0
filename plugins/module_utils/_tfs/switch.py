"""Replaces one server's container, and rolls back to the previous container if the new one fails."""

from __future__ import annotations

import time

from .._common.errors import RefusalError
from .engine import Container
from .host import ServingHost
from .launch import Launcher, RolloutError, memo_of


def start_container(host: ServingHost, launcher: Launcher) -> None:
    server = launcher.server
    host.outcome.changes.append(f"start container {server.name}")  # it is started even if its models then fail
    if not host.check_mode:
        host.engine.remove_ours(server.next_name)
        host.engine("stop", server.name)  # it may be in a restart loop
        launcher.start(server.name)


def replace_container(host: ServingHost, launcher: Launcher, previous: Container | None) -> None:
    """The previous container keeps its name until the new one serves, so an interrupted run loses nothing."""
    server = launcher.server
    before = memo_of(previous).get("description", "") if previous else ""
    host.outcome.add_diff(f"container {server.name}", before, launcher.describe())
    if not host.check_mode:
        _start_new_container(host, launcher, previous)
    host.outcome.changes.append(f"{'replace' if previous else 'create'} container {server.name}")
    if previous and not previous.ours:
        _keep_handmade(host, server.name, previous)
    if not host.check_mode:
        host.engine.remove_ours(server.name)
        host.engine("rename", server.next_name, server.name)


def _start_new_container(host: ServingHost, launcher: Launcher, previous: Container | None) -> None:
    engine, server = host.engine, launcher.server
    was_interrupted = engine.remove_ours(server.next_name)
    try:
        launcher.create(server.next_name)
        if previous:  # even if it was not running just now: it may be in a restart loop
            engine("stop", server.name)
        launcher.start(server.next_name)
    except Exception as error:  # roll back whatever the cause
        leftover = ""
        try:
            engine.remove_ours(server.next_name)
        except (RefusalError, OSError) as refusal:
            leftover = f"\nThe container {server.next_name} could not be removed: {refusal}"
        state = "No previous container was running, so the server is down. Fix the error below, and run again."
        if previous and (previous.ours or previous.active or was_interrupted):
            state = launcher.restore(previous)
            host.outcome.changes.append(f"restart the previous container {server.name}")
        raise RolloutError(f"The new container for {server.name} failed. {state}\n{error}{leftover}") from None


def _keep_handmade(host: ServingHost, name: str, container: Container) -> None:
    kept = f"{name}.handmade-{time.strftime('%Y%m%d-%H%M%S')}"
    if not host.check_mode:
        host.engine("rename", name, kept)
        restarts = container.inspected["HostConfig"]["RestartPolicy"]["Name"] == "always"
        # Podman before 5.1 cannot change the policy.
        if restarts and host.engine.attempt("update", "--restart=no", kept).returncode:
            host.outcome.warnings.append(
                f"The old container {kept} has the restart policy always, so it could take the ports of {name} "
                f"after a reboot. When you no longer need it, run: {host.engine.command_line('rm', kept)}"
            )
    host.outcome.changes.append(f"rename the hand-made container {name} to {kept}")
