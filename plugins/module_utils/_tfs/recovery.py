"""Repairs what a run leaves when it is killed during a switch: NAME.next exists, and NAME is stopped or gone."""

from __future__ import annotations

from .engine import Container
from .host import ServingHost, ignoring_hangups
from .launch import Launcher


def recover(host: ServingHost) -> bool:
    """Returns whether a switch was interrupted. The caller holds the host's lock."""
    interrupted = False
    for server in host.settings.present:
        new = host.engine.container(server.next_name)
        if not new or not new.ours:
            continue
        launcher = Launcher.declared(host, server, [])
        previous = host.engine.container(server.name)
        if previous and not previous.active:
            _roll_back(host, launcher, previous)
            interrupted = True
        elif not previous and new.running:
            _finish_switch(host, launcher, new)
            interrupted = True
    return interrupted


def _roll_back(host: ServingHost, launcher: Launcher, previous: Container) -> None:
    server = launcher.server
    if not host.check_mode:
        with ignoring_hangups():
            host.engine.attempt("stop", server.next_name)  # it holds the ports
            state = launcher.restore(previous)
            host.engine.remove_ours(server.next_name)  # last, so that an interrupted recovery is repeated
        host.outcome.warnings.append(f"An earlier run was interrupted while it replaced {server.name}. {state}")
    host.outcome.changes += [f"restart the previous container {server.name}", f"remove container {server.next_name}"]


def _finish_switch(host: ServingHost, launcher: Launcher, new: Container) -> None:
    """With the server's name, the new container is what the next switch rolls back to."""
    server = launcher.server
    if not host.check_mode:
        host.engine("rename", server.next_name, server.name)
        if not launcher.becomes_ready(new):
            host.engine("rename", server.name, server.next_name)
            return
    host.outcome.changes.append(f"rename container {server.next_name} to {server.name}")
