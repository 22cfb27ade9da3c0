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
from dataclasses import dataclass

from .azure import site as azure_site
from .azure import story as azure_story
from .gpu import cluster as gpu_cluster
from .gpu import story as gpu_story
from .podman import Containers
from .slurm import cluster as slurm_cluster
from .slurm import story as slurm_story
from .tfs import hosts as tfs_hosts
from .tfs import story as tfs_story
from .workspace import ROOT, LabError, Workspace, say, tool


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
        down(workspace)
        raise


def down(workspace: Workspace) -> None:
    workspace.stop_processes()
    tfs_hosts.down(workspace)
    Containers(workspace).destroy_all()
    shutil.rmtree(workspace.path, ignore_errors=True)


def demo(workspace: Workspace, parts: Sequence[Part]) -> None:
    up(workspace, parts)
    try:
        arguments = ["-i", "inventories/lab", "site.yml", "--limit", ",".join(part.group for part in parts)]
        say(f"\n$ ansible-playbook {' '.join(arguments)}")
        environment = {**os.environ, "LAB_NAME": workspace.name}
        subprocess.run([tool("ansible-playbook"), *arguments], cwd=ROOT, env=environment, check=True)
        for part in parts:
            part.tell(workspace)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not leave things running
        say("Taking the lab down")
        down(workspace)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lab")
    parser.add_argument("command", choices=["up", "down", "demo"])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    parts = [PARTS[name] for name in arguments.parts or PARTS]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
    except (LabError, subprocess.CalledProcessError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
