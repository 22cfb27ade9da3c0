"""A Slurm master that can pull, a Git server, and a repository on it. `python -m lab.gitops.site` starts them."""

from __future__ import annotations

import json
import secrets
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import Any

import yaml

from lab import ssh
from lab.podman import Containers, podman
from lab.slurm import cluster
from lab.workspace import ROOT, Workspace, run, say, wait_for

from . import wheels
from .repository import VAULT_PASSWORD_FILE, WorkingCopy, new_key

INVENTORY = "inventories/prod"
OF_THE_COLLECTION = ("collections", "meta", "playbooks", "plugins", "roles", "ansible.cfg", "galaxy.yml", "README.md")
_VARIABLES = f"{INVENTORY}/group_vars/all/main.yml"


class GitopsSite:
    """What the team, and an operator on the master, can see and do."""

    def __init__(self, workspace: Workspace) -> None:
        self.copy = WorkingCopy(workspace.path / "repository")
        self.signing_key = workspace.path / "signing_key"
        self.deploy_key = workspace.path / "deploy_key"
        self._containers = Containers(workspace)

    def shell(self, script: str) -> str:
        return self._containers.shell("master", script)

    @property
    def variables(self) -> dict[str, Any]:
        variables: dict[str, Any] = yaml.safe_load((self.copy.path / _VARIABLES).read_text())
        return variables

    def push(self, subject: str, signed: bool = True, **changes: Any) -> str:
        """Returns the commit."""
        self.copy.write(_VARIABLES, {**self.variables, **changes})
        commit = self.copy.commit(subject, self.signing_key if signed else None)
        self.copy.git("push", "--quiet", "--force", "origin", "main")
        return commit

    def status(self) -> Any:
        return json.loads(self.shell("mlfleet-gitops status --json || true"))

    def next_run(self, fits: Callable[[Any], bool]) -> Any:
        """Waits for the timer to end such a run."""
        return wait_for("a run", lambda: last if (last := self.status()["last_run"]) and fits(last) else None, 600)

    def run_of(self, commit: str) -> Any:
        return self.next_run(lambda last: bool(last["commit"] == commit))


def up(workspace: Workspace) -> None:
    run(sys.executable, "-m", "lab", "down", env={"LAB_NAME": workspace.name})
    workspace.record(id=secrets.token_hex(4))
    # The scaler's own lab has neither package, which shows that its role needs neither.
    image = cluster.image_of(cluster.version(), "git", "python3-venv")
    cluster.start_master(workspace, image=image)
    cluster.start_cloud(workspace, node_images={})  # no job is submitted, so no node starts
    _bring_wheels(workspace)
    site = GitopsSite(workspace)
    _start_git_server(workspace, image, new_key(site.deploy_key))
    _write_repository(workspace, site)


def _bring_wheels(workspace: Workspace) -> None:
    containers = Containers(workspace)
    probe = "python3 -c 'import platform; print(platform.python_version(), platform.libc_ver()[1])'"
    python, glibc = containers.shell("master", probe).split()
    podman("cp", wheels.folder(python, int(glibc.split(".")[1])), f"{containers.prefix}-master:/srv/wheels")


def _start_git_server(workspace: Workspace, image: str, deploy_key: str) -> None:
    say("Starting a Git server")
    containers = Containers(workspace)
    address = containers.boot("git", image)
    containers.wait_until_booted("git")
    # Or it would have the same keys as every machine of this image.
    containers.shell("git", "rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh")
    ssh.admit(workspace, "git", address)
    containers.shell("git", "git init --quiet --bare --initial-branch=main /srv/site.git")
    read_only = f'restrict,command="git-upload-pack /srv/site.git" {deploy_key}\n'
    containers.shell("git", "cat >>/root/.ssh/authorized_keys", stdin=read_only)


def _write_repository(workspace: Workspace, site: GitopsSite) -> None:
    copy, addresses = site.copy, workspace.facts["addresses"]
    address = f"root@{addresses['git']}:/srv/site.git"
    known_hosts = workspace.path / "known_hosts"
    ssh_options = ("-F", "none", "-oIdentitiesOnly=yes", f'-oUserKnownHostsFile="{known_hosts}"')
    copy.create()
    copy.git("remote", "add", "origin", address)
    copy.git("config", "core.sshCommand", shlex.join(["ssh", *ssh_options, "-i", str(workspace.path / "ssh_key")]))

    for name in (*OF_THE_COLLECTION, "site.yml"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, copy.path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, copy.path)

    connection = {
        "ansible_host": addresses["master"],
        "ansible_user": "root",
        "ansible_ssh_private_key_file": str(workspace.path / "ssh_key"),
        "ansible_ssh_common_args": shlex.join(ssh_options),
        "ansible_control_path": f"%(directory)s/{workspace.facts['id']}-%%h",
    }
    # Not the machine's own name, by which ansible-pull alone would look for it.
    hosts = {"slurm_master": {"hosts": {"hpc-head": connection}}, "gitops_hosts": {"hosts": {"hpc-head": None}}}
    copy.write(f"{INVENTORY}/hosts.yml", hosts)

    scaler_config = yaml.safe_load((ROOT / "inventories/lab/group_vars/slurm_master.yml").read_text())["scaler_config"]
    vault = {
        "vault_sk": scaler_config["user"]["sk"],
        "vault_deploy_key": site.deploy_key.read_text(),
        "vault_password": VAULT_PASSWORD_FILE.read_text().strip(),
    }
    copy.write(f"{INVENTORY}/group_vars/all/vault.yml", vault, vaulted=True)
    scaler_config["user"]["sk"] = "{{ vault_sk }}"
    scaler_config["slurm"]["scale-in-time"] = "{{ idle_seconds }}"
    copy.write(_VARIABLES, {"scaler_config": scaler_config, "idle_seconds": 100})
    site.push(
        "Declare the site",
        gitops_repository=address,
        gitops_inventory=INVENTORY,
        gitops_deploy_key="{{ vault_deploy_key }}",
        gitops_known_hosts=[line for line in known_hosts.read_text().splitlines() if f"{addresses['git']} " in line],
        gitops_signers=[new_key(site.signing_key)],
        gitops_vault_password="{{ vault_password }}",
        gitops_wheel_dir="/srv/wheels",
        gitops_interval_seconds=2,
        gitops_jitter_seconds=1,
    )


if __name__ == "__main__":
    up(Workspace.current())
