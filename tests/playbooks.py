"""Runs the collection's playbooks as a user would."""

import json
import os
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

    def says(self, words):
        return " ".join(words.split()) in " ".join(self.output.split())


def play(playbook, *options, inventory="inventories/lab", succeeds=True, cwd=ROOT, env=None, **variables):
    # Without molecule's settings, so that the repository's own ansible.cfg is what gets tested.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as extra:
        json.dump(variables, extra)
        extra.flush()
        command = [Path(sys.executable).with_name("ansible-playbook"), "-i", inventory, "-e", f"@{extra.name}"]
        done = subprocess.run(
            [*command, playbook, *options],
            cwd=cwd,
            env={**environment, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
    assert (done.returncode == 0) == succeeds, done.stdout
    assert "DEPRECATION" not in done.stdout, done.stdout
    return Run(done.returncode, done.stdout)
