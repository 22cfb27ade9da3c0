"""What a user and an operator can see and do in a lab that is up."""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection
from typing import Any

from lab import web
from lab.podman import Containers
from lab.workspace import Workspace, wait_for


class SlurmSite:
    def __init__(self, workspace: Workspace) -> None:
        self.containers = Containers(workspace)
        self._workspace = workspace

    def shell(self, script: str) -> str:
        return self.containers.shell("master", f"cd /tmp; {script}")

    def submit(self, options: str, script: str = "sleep 1", user: str = "root") -> str:
        command = f"sbatch --parsable --output=/dev/null {options} --wrap {shlex.quote(script)}"
        return self.shell(f"runuser -u {user} -- {command}").strip()

    def jobs(self) -> dict[str, tuple[str, str]]:
        """The state and the nodes of each job, ended ones too."""
        lines = self.shell("squeue --noheader --states=all --format='%i %T %N'").splitlines()
        return {job: (state, nodes) for job, state, nodes in (line.split(" ", 2) for line in lines)}

    def nodes(self) -> dict[str, str]:
        """Each node's state, placeholders included."""
        records = self.shell("scontrol --future --oneliner show nodes").splitlines()
        return {
            record.split()[0].removeprefix("NodeName="): record.partition(" State=")[2].split()[0] for record in records
        }

    def elastic_nodes(self) -> dict[str, str]:
        return {name: state for name, state in self.nodes().items() if name.startswith("node-")}

    def wait_for_only(self, names: Collection[str]) -> None:
        wait_for(
            f"only {names} to be left", lambda: set(self.elastic_nodes()) == set(names) == set(self.cloud()["servers"])
        )

    def scaler(self, command: str) -> Any:
        return json.loads(self.shell(f"scaler {command} --json || true"))

    def cloud(self, **changes: Any) -> Any:
        """The group as the console shows it, after any changes."""
        return web.post(self._workspace.facts["huawei_console"], json=changes)
