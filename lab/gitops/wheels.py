"""The wheel folder that a host without a package index pulls with."""

from __future__ import annotations

import fcntl
import hashlib
import platform
import sys
import tempfile
from pathlib import Path

from packaging.markers import Marker

from lab.workspace import CACHE, ROOT, run, say

_PINS = (ROOT / "roles/gitops/files/requirements.txt", ROOT / "roles/scaler/files/daemon/requirements.txt")


def folder(python: str, glibc_minor: int) -> Path:
    """For a host with these versions, which need not be this machine's."""
    lists = ["\n".join(_pins_for(python, path)) for path in _PINS]
    wheels = CACHE / f"wheels-{hashlib.sha256(repr((python, glibc_minor, lists)).encode()).hexdigest()[:12]}"
    tags = [*(f"manylinux_2_{minor}" for minor in range(glibc_minor, 16, -1)), "manylinux2014"]
    target = [f"--python-version={python}", *(f"--platform={tag}_{platform.machine()}" for tag in tags)]
    with (CACHE / "wheels.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not wheels.exists():
            say(f"Fetching the wheels for Python {python}, once")
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                for pins in lists:
                    Path(scratch, "pins.txt").write_text(pins)
                    options = ("--no-deps", "--only-binary=:all:", f"--dest={scratch}/wheels", *target)
                    run(sys.executable, "-m", "pip", "download", *options, f"--requirement={scratch}/pins.txt")
                Path(scratch, "wheels").rename(wheels)
    return wheels


def _pins_for(python: str, path: Path) -> list[str]:
    """pip would test their markers against this machine's Python."""
    versions = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    pins = []
    for line in path.read_text().replace("\\\n", " ").splitlines():
        requirement, flag, hashes = line.partition("--hash")
        pin, _semicolon, marker = requirement.partition(";")
        if not marker.strip() or Marker(marker).evaluate(versions):
            pins.append(f"{pin.strip()} {flag}{hashes}")
    return pins
