"""Fetches into a bare mirror, so that a commit is verified before any file of it is on disk."""

from __future__ import annotations

import json
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from .._common import process
from .._common.errors import RefusalError
from .._common.files import read_file
from .layout import Layout
from .settings import PGP_KEY, Settings

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_FETCHED = "refs/fetched"
# No housekeeping that outlives the run, and no transfer that stalls for ever.
_OPTIONS = ("-c", "gc.autoDetach=false", "-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60")
# Git refuses root a path that another user owns, and its mend is in a config file that we do not read.
_OF_ANY_OWNER = "--upload-pack=git -c 'safe.directory=*' upload-pack"
_MENDS = {
    "Host key verification failed": "The server's key is not in gitops_known_hosts.",
    "Permission denied": "The server does not accept gitops_deploy_key, or that key has a passphrase.",
    "couldn't find remote ref": "Check gitops_branch and gitops_tag.",
}


def process_environment(layout: Layout) -> dict[str, str]:
    """Nothing is inherited, so a run is the same whether the timer or a person starts it.

    That includes systemd's INVOCATION_ID, on seeing which Podman would leave conmon in our unit's cgroup.
    """
    declared = read_file(layout.variables)
    user = pwd.getpwuid(os.geteuid())
    plain = {"PATH": _PATH, "HOME": user.pw_dir, "USER": user.pw_name, "LANG": "C.UTF-8"}
    return {**plain, **(json.loads(declared.content) if declared else {})}


class Repository:
    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout = layout
        self._settings = settings
        self.environment = {
            **process_environment(layout),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_SSH_COMMAND": _ssh_command(layout),
        }

    def fetch(self) -> str:
        """Returns the commit that the branch or tag is at, also after a force-push."""
        mirror, settings = self._layout.mirror, self._settings
        self._layout.work.mkdir(mode=0o700, parents=True, exist_ok=True)
        for left_by_a_killed_run in list(mirror.rglob("*.lock")):
            left_by_a_killed_run.unlink()
        options = ("--quiet", "--no-tags", "--depth=1", *[_OF_ANY_OWNER] * settings.is_local)
        fetch = ("fetch", *options, "--", settings.repository, f"+{settings.ref}:{_FETCHED}")
        done = self._git(*fetch) if mirror.exists() else None
        if done is None or (done.returncode and self._git("fsck", "--no-dangling").returncode):
            shutil.rmtree(mirror, ignore_errors=True)
            self._require("init", "--quiet", "--bare")
            done = self._git(*fetch)
        if done.returncode:
            mends = [mend for symptom, mend in _MENDS.items() if symptom in done.stderr]
            problem = " ".join([f"Could not fetch {settings.ref} from {settings.repository}.", *mends])
            raise RefusalError(f"{problem}\n{done.stderr.strip()[-1000:]}")
        commit = self._require("rev-parse", "--verify", f"{_FETCHED}^{{commit}}")
        self._require("update-ref", "HEAD", commit)  # what a clone takes
        return commit

    def subject(self, commit: str) -> str:
        line = self._require("log", "-1", "--format=%s", commit)
        return "".join(filter(str.isprintable, line))[:200]

    def accept(self, commit: str) -> None:
        """Refuses a commit that may not or cannot be run."""
        settings = self._settings
        if settings.signers:
            self._verify_signature(commit)
        paths = {"inventory": settings.inventory, "playbook": settings.playbook}
        if settings.playbook_is_of_a_collection:
            del paths["playbook"]
        for name, path in paths.items():
            if not self.listing(commit, path.rstrip("/")):
                raise RefusalError(f"gitops_{name} is {path!r}, and commit {commit[:12]} has no such path")
        if self.listing(commit, ".gitmodules"):
            raise RefusalError(
                f"Commit {commit[:12]} has submodules, which are not pulled; name a collection in requirements.yml"
            )

    def listing(self, commit: str, *paths: str) -> list[str]:
        """Each file's mode, hash and name."""
        return self._require("ls-tree", "-r", "-z", commit, "--", *paths).split("\0")[:-1]

    def check_out(self, commit: str) -> None:
        """Anew for each run, so that no edit, stray file or hook in the old checkout has any effect."""
        checkout = self._layout.checkout
        if checkout.exists():
            shutil.rmtree(checkout)
        self._require("clone", "--quiet", "--no-checkout", f"file://{self._layout.mirror}", str(checkout), bare=False)
        self._require("-C", str(checkout), "checkout", "--quiet", "--detach", commit, bare=False)

    def _verify_signature(self, commit: str) -> None:
        # Git picks the program by the kind of signature, so each is given a keyring with only our signers in it.
        with tempfile.TemporaryDirectory() as keyring:
            allowed = Path(keyring, "allowed_signers")
            allowed.write_text("".join(f"signer {key}\n" for key in self._settings.ssh_signers))
            Path(keyring, "gpg.conf").write_text("no-autostart\n")
            if pgp_keys := [signer for signer in self._settings.signers if PGP_KEY in signer]:
                Path(keyring, "keys.asc").write_text("\n".join(pgp_keys))
                process.run("gpg", "--homedir", keyring, "--batch", "--import", Path(keyring, "keys.asc"))
            done = self._git("-c", f"gpg.ssh.allowedSignersFile={allowed}", "verify-commit", commit, GNUPGHOME=keyring)
        if done.returncode:
            problem = f"Commit {commit[:12]} is not signed by one of gitops_signers, so nothing of it was run."
            raise RefusalError(f"{problem}\n{done.stderr.strip()[-1000:]}".strip())

    def _require(self, *arguments: str, bare: bool = True) -> str:
        done = self._git(*arguments, bare=bare)
        if done.returncode:
            raise RefusalError(f"git {' '.join(arguments)} failed: {done.stderr.strip()[-1000:]}")
        return done.stdout.rstrip("\n")

    def _git(self, *arguments: str, bare: bool = True, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["git", *[f"--git-dir={self._layout.mirror}"] * bare, *_OPTIONS, *arguments],
            env={**self.environment, **variables},
            cwd=self._layout.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )


def _ssh_command(layout: Layout) -> str:
    options = {
        "IdentityFile": f'"{layout.deploy_key}"',
        "IdentitiesOnly": "yes",
        "UserKnownHostsFile": f'"{layout.known_hosts}"',
        "GlobalKnownHostsFile": os.devnull,
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "CheckHostIP": "no",
        "BatchMode": "yes",
        "ConnectTimeout": "30",
        "ServerAliveInterval": "15",
    }
    return shlex.join(["ssh", "-F", os.devnull, *(f"-o{name}={value}" for name, value in options.items())])
