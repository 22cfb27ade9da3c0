"""Runs the collection's playbooks as a user would."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Run:
    code: int
    output: str

    @property
    def changed(self):
        return "changed: [" in self.output

    @property
    def recap(self):
        """Each host's counts, such as `changed`."""
        rows = re.findall(r"^(\S+) +: (ok=.*)", self.output.rpartition("PLAY RECAP")[2], re.MULTILINE)
        return {host: {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", row)} for host, row in rows}

    def says(self, words):
        return " ".join(words.split()) in " ".join(self.output.split())


def users_environment():
    """Without molecule's settings, so that the repository's own ansible.cfg is what gets tested."""
    return {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}


def play(
    playbook, *options, inventory="inventories/lab", succeeds=True, cwd=ROOT, env=None, programs=None, **variables
):
    assert not os.environ.get("PYTEST_CURRENT_TEST", "").startswith("tests/unit"), "move this to tests/integration"
    programs = programs or Path(sys.executable).parent
    with tempfile.NamedTemporaryFile("w", suffix=".json") as extra:
        json.dump(variables, extra)
        extra.flush()
        command = [programs / "ansible-playbook", "-i", inventory, "-e", f"@{extra.name}"]
        done = subprocess.run(
            [*command, playbook, *options],
            cwd=cwd,
            env={**users_environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
    assert (done.returncode == 0) == succeeds, done.stdout
    assert not re.search("DEPRECATION|DeprecationWarning", done.stdout), done.stdout
    return Run(done.returncode, done.stdout)
