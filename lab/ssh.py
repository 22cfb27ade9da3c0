"""Lab machines are reached as real ones are: by SSH, with a key, and with their host keys checked."""

from __future__ import annotations

from .podman import Containers
from .workspace import Workspace, run


def admit(workspace: Workspace, hostname: str, address: str) -> None:
    key = workspace.path / "ssh_key"
    if not key.exists():
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", key)
    containers = Containers(workspace)
    containers.write(hostname, "/root/.ssh/authorized_keys", key.with_suffix(".pub").read_text())
    host_key = containers.shell(hostname, "cat /etc/ssh/ssh_host_ed25519_key.pub")
    with (workspace.path / "known_hosts").open("a") as known_hosts:
        known_hosts.write(f"{address} {host_key}")
    workspace.record(addresses={**workspace.facts.get("addresses", {}), hostname: address})
