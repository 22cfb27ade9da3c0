"""Collects, on the controller, every wheel that the daemon needs on a master's platform."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._common.errors import RefusalError
from ...module_utils._common.process import error_text, run
from ...module_utils._common.venv import download_wheels

DAEMON = Path(__file__).resolve().parents[3] / "roles" / "scaler" / "files" / "daemon"
_OLDEST_GLIBC_MINOR = 17  # manylinux2014


@dataclass(frozen=True)
class Platform:
    python: str
    implementation: str
    machine: str
    glibc: str

    def __post_init__(self) -> None:
        if self.implementation != "cpython" or tuple(map(int, self.minor_version.split("."))) < (3, 9):
            raise RefusalError(
                f"The scaler needs CPython 3.9 or later, but Ansible uses {self.implementation} {self.python} on "
                "this host. Install a newer Python, and set ansible_python_interpreter to its path."
            )
        if self.machine not in ("x86_64", "aarch64") or not re.fullmatch(r"2\.\d+(\.\d+)?", self.glibc):
            raise RefusalError(
                f"The scaler needs Linux with glibc on x86_64 or aarch64, but this host is {self.machine} with "
                f"{f'glibc {self.glibc}' if self.glibc else 'no glibc'}. Use another host as the Slurm master."
            )

    @property
    def minor_version(self) -> str:
        return ".".join(self.python.split(".")[:2])

    @property
    def wheel_tags(self) -> list[str]:
        minors = range(int(self.glibc.split(".")[1]), _OLDEST_GLIBC_MINOR - 1, -1)
        return [*(f"manylinux_2_{minor}_{self.machine}" for minor in minors), f"manylinux2014_{self.machine}"]


def version_id(master: Platform) -> str:
    """It is computed without a download, so a run that changes nothing needs no package index."""
    digest = hashlib.sha256(f"{master.minor_version} {master.wheel_tags[0]}".encode())
    for path in sorted([DAEMON / "pyproject.toml", DAEMON / "requirements.txt", *DAEMON.glob("src/**/*.py")]):
        digest.update(bytes(path.relative_to(DAEMON)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def requirements(master: Platform) -> Iterator[str]:
    """The pins that apply to the master. pip would test their markers against the controller."""
    from packaging.markers import Marker  # ansible-core needs it, but its import test lacks it

    environment = {
        "python_version": master.minor_version,
        "python_full_version": master.python,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": master.machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    for line in (DAEMON / "requirements.txt").read_text().replace("\\\n", " ").splitlines():
        requirement, _flag, hashes = line.partition("--hash")
        pin, _semicolon, marker = requirement.partition(";")
        if not marker.strip() or Marker(marker).evaluate(environment):
            yield f"{pin.strip()} --hash{hashes}"


def build(master: Platform, wheel_dir: str | None = None) -> Path:
    """Returns a zip of wheels, which is kept for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlfleet" / "scaler"
    bundle = cache / f"{version_id(master)}.zip"
    if bundle.exists():
        return bundle
    for builder in ("hatchling", "pip"):
        if not importlib.util.find_spec(builder):
            raise ModuleNotFoundError(name=builder)  # the action plugin says how to install it
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        scratch = Path(folder)
        download(master, scratch / "wheels", wheel_dir)
        offline = ("--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--quiet")
        run(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", scratch / "wheels", DAEMON)
        with zipfile.ZipFile(scratch / "bundle.zip", "w") as archive:
            for wheel in sorted((scratch / "wheels").glob("*.whl")):
                archive.write(wheel, wheel.name)
        (scratch / "bundle.zip").replace(bundle)
    return bundle


def download(master: Platform, destination: Path, wheel_dir: str | None = None) -> None:
    options = ["--implementation=cp", f"--python-version={master.python}"]
    options += [f"--platform={tag}" for tag in master.wheel_tags]
    if wheel_dir:
        options += ["--no-index", f"--find-links={wheel_dir}"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        print(*requirements(master), sep="\n", file=pins, flush=True)
        done = download_wheels(sys.executable, Path(pins.name), destination, *options)
    if done.returncode:
        raise RefusalError(
            "The controller could not download the scaler's Python packages. Give it access to a package index, "
            f"or set scaler_wheel_dir to a folder that has all the wheels. pip said:\n{error_text(done)}"
        )
