"""`python -m lab up|down|demo [PART ...]`. docs/lab.md lists the settings."""

from __future__ import annotations

import argparse
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .azure import site as azure_site
from .azure import story as azure_story
from .gpu import cluster as gpu_cluster
from .gpu import story as gpu_story
from .heartbeat import Heartbeat
from .podman import Containers
from .slurm import cluster as slurm_cluster
from .slurm import story as slurm_story
from .tfs import hosts as tfs_hosts
from .tfs import story as tfs_story
from .workspace import ROOT, LabError, Workspace, run, say, tool

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Part:
    group: str
    up: Callable[[Workspace], None]
    tell: Callable[[Workspace], None]


PARTS = {
    "scaler": Part("slurm_master", slurm_cluster.up, slurm_story.tell),
    "gpu_monitoring": Part("gpu_clusters", gpu_cluster.up, gpu_story.tell),
    "aml_endpoint": Part("aml_workspaces", azure_site.up, azure_story.tell),
    "tfs_logging": Part("tf_serving", tfs_hosts.up, tfs_story.tell),
}


def up(workspace: Workspace, parts: Sequence[Part]) -> None:
    down(workspace)
    workspace.record(id=secrets.token_hex(4))
    try:
        for part in parts:
            part.up(workspace)
    except BaseException:
        _down_whatever_happens(workspace)
        raise


def down(workspace: Workspace) -> None:
    _close_ssh_connections(workspace)
    workspace.stop_processes()
    tfs_hosts.down(workspace)
    Containers(workspace).destroy_all()
    shutil.rmtree(workspace.path, ignore_errors=True)


def _down_whatever_happens(workspace: Workspace) -> None:
    """A second Ctrl-C must not leave things running. The commands started from here inherit this."""
    for signal_number in _ENDINGS:
        signal.signal(signal_number, signal.SIG_IGN)
    with suppress(OSError):  # the terminal may be gone
        say("Taking the lab down")
    down(workspace)


def _close_ssh_connections(workspace: Workspace) -> None:
    """Ansible keeps them for a minute, under the names that inventories/lab gives them."""
    for socket in Path.home().glob(f".ansible/cp/{workspace.facts.get('id')}-*"):
        with suppress(LabError):  # it has just closed by itself
            run("ssh", "-F", "none", "-S", socket, "-O", "exit", "lab")


def demo(workspace: Workspace, parts: Sequence[Part]) -> None:
    with Heartbeat():
        up(workspace, parts)
        try:
            _apply_site(workspace, parts)
            for part in parts:
                part.tell(workspace)
        finally:
            _down_whatever_happens(workspace)


def _apply_site(workspace: Workspace, parts: Sequence[Part]) -> None:
    limit = ["--limit", ",".join(part.group for part in parts)] if len(parts) < len(PARTS) else []
    arguments = ["-i", "inventories/lab", "site.yml", *limit]
    say(f"\n$ ansible-playbook {' '.join(arguments)}")
    with subprocess.Popen(
        [tool("ansible-playbook"), *arguments],
        cwd=ROOT,
        env={**os.environ, "LAB_NAME": workspace.name, "ANSIBLE_FORCE_COLOR": str(os.isatty(1))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # so that it gets one signal, from us, however we were ended
    ) as ansible:
        try:
            for line in ansible.stdout or ():
                say(line.rstrip())
        except BaseException:
            ansible.terminate()  # which it passes on to its workers, and they to their modules
            ansible.communicate()
            raise
    if ansible.returncode:
        raise LabError(f"site.yml exited with {ansible.returncode}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lab")
    parser.add_argument("command", choices=["up", "down", "demo"])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    parts = [PARTS[name] for name in arguments.parts or PARTS]
    for signal_number in _ENDINGS:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        if os.geteuid() != 0:
            raise LabError("the lab makes containers and a network, so it needs root")
        if arguments.command == "down":
            down(Workspace.current())
        elif arguments.command == "up":
            up(Workspace.current(), parts)
            say("The lab is up. Try: .venv/bin/ansible-playbook -i inventories/lab site.yml")
        else:
            demo(Workspace("demo"), parts)
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
