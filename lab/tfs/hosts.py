"""Two serving hosts on this machine, each with a Podman store, a network and a socket of its own."""

from __future__ import annotations

import json
import random
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from lab.podman import podman
from lab.workspace import CACHE, Workspace, free_ports, run, say, wait_for

from . import images

NAMES = ("serving-a", "serving-b")
MODEL_CONFIG = """\
model_config_list {
  config { name: "rank_A_" base_path: "/models/rank/a" model_platform: "tensorflow" }
  config { name: "rank_B_" base_path: "/models/rank/b" model_platform: "tensorflow" }
}
"""


@dataclass(frozen=True)
class Host:
    workspace: Workspace
    name: str

    @property
    def folder(self) -> Path:
        return self.workspace.path / self.name

    @property
    def runtime_folder(self) -> Path:
        """Outside the clone, since a socket's path must be short."""
        return Path("/run/mlfleet-lab", f"{self.workspace.facts['id']}-{self.name}")

    @property
    def port(self) -> int:
        return int(self.workspace.facts[self.name]["port"])

    @property
    def engine_command(self) -> list[str]:
        folders = {
            "root": self.folder / "store",
            "runroot": self.runtime_folder / "run",
            "tmpdir": self.runtime_folder / "tmp",
            "network-config-dir": self.folder / "networks",
        }
        options = [f"--{option}={path}" for option, path in folders.items()]
        return ["env", f"CONTAINERS_CONF={self.folder / 'containers.conf'}", "podman", *options]

    def podman(self, *arguments: str | Path) -> str:
        return run(*self.engine_command, *arguments)

    def inspect(self, container: str = "rank") -> Any:
        return json.loads(self.podman("container", "inspect", container))[0]

    def containers(self) -> list[str]:
        return sorted(self.podman("ps", "--all", "--format={{.Names}}").split())

    def predict(self, model: str = "rank_A_", port: int | None = None, **inputs: list[Any]) -> Any:
        url = f"http://127.0.0.1:{port or self.port}/v1/models/{model}:predict"
        with requests.Session() as session:
            session.trust_env = False
            return session.post(url, json={"inputs": inputs}, timeout=120).json()

    def logged(self) -> list[str]:
        # Not by name: after a change of time zone, the newest lines may be in the file of an earlier day.
        files = sorted((self.folder / "log/rank").glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        return [line for path in files for line in path.read_text(encoding="utf-8").splitlines()]


def free_port() -> int:
    return free_ports(1)[0]


def up(workspace: Workspace) -> None:
    serving, devel = images.serving(), images.devel()
    say("Starting two serving hosts")
    workspace.record(tfs_images={"serving": serving, "devel": devel})
    hosts = [Host(workspace, name) for name in NAMES]
    for host in hosts:
        _start(host)
    for image, receivers in ((serving, hosts), (devel, hosts[:1])):
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            podman("save", "--quiet", "--format=docker-dir", f"--output={scratch}/image", image)
            for host in receivers:
                host.podman("tag", host.podman("pull", "--quiet", f"dir:{scratch}/image").split()[-1], image)


def _start(host: Host) -> None:
    for folder in (host.folder / "networks", host.folder / "models", host.runtime_folder):
        folder.mkdir(parents=True)
    (host.folder / "models/model.config").write_text(MODEL_CONFIG)
    # The lab's settings end in their [network] table.
    (host.folder / "containers.conf").write_text(
        (CACHE / "containers.conf").read_text() + 'default_network = "serving"\n'
    )
    # Written out, since each store would otherwise pick the same bridge and subnet. Not an internal network,
    # on which no port can be published.
    subnet = f"10.{random.randrange(200, 250)}.{random.randrange(256)}"
    network = {
        "name": "serving",
        "id": random.randbytes(32).hex(),
        "driver": "bridge",
        "network_interface": f"tfs{host.workspace.facts['id']}{host.name[-1]}",
        "subnets": [{"subnet": f"{subnet}.0/24", "gateway": f"{subnet}.1"}],
        "ipam_options": {"driver": "host-local"},
    }
    (host.folder / "networks/serving.json").write_text(json.dumps(network))
    path = host.runtime_folder / "podman.sock"
    host.workspace.start_process(host.name, [*host.engine_command, "system", "service", "--time=0", f"unix://{path}"])
    host.workspace.record(**{host.name: {"socket": str(path), "port": free_port()}})
    wait_for(f"{host.name}'s engine", path.exists)


def down(workspace: Workspace) -> None:
    """After the engines' processes have been stopped."""
    for host in (Host(workspace, name) for name in NAMES):
        if (host.folder / "containers.conf").exists():
            host.podman("rm", "--all", "--force", "--time=0")
            shutil.rmtree(host.runtime_folder, ignore_errors=True)
