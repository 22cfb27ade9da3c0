"""Gathers, on the controller, every wheel that the daemon needs on one kind of master."""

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
from ...module_utils._common.libraries import naming_missing_libraries
from ...module_utils._common.process import run

DAEMON = Path(__file__).resolve().parents[3] / "roles" / "scaler" / "files" / "daemon"
_OLDEST_GLIBC_MINOR = 17  # manylinux2014


@dataclass(frozen=True)
class Target:
    python: str
    implementation: str
    machine: str
    glibc: str

    def __post_init__(self) -> None:
        if self.implementation != "cpython" or tuple(map(int, self.minor_version.split("."))) < (3, 9):
            raise RefusalError(
                f"The scaler needs CPython 3.9 or later, and Ansible uses {self.implementation} {self.python} on "
                "this host; install one and name it in ansible_python_interpreter"
            )
        if self.machine not in ("x86_64", "aarch64") or not re.fullmatch(r"2\.\d+(\.\d+)?", self.glibc):
            raise RefusalError(f"The scaler needs Linux with glibc on x86_64 or aarch64; this is {self.machine}")

    @property
    def minor_version(self) -> str:
        return ".".join(self.python.split(".")[:2])

    @property
    def platforms(self) -> list[str]:
        minors = range(int(self.glibc.split(".")[1]), _OLDEST_GLIBC_MINOR - 1, -1)
        return [*(f"manylinux_2_{minor}_{self.machine}" for minor in minors), f"manylinux2014_{self.machine}"]


def release_id(target: Target) -> str:
    """Known without a download, so a run that changes nothing needs no package index."""
    digest = hashlib.sha256(f"{target.minor_version} {target.platforms[0]}".encode())
    for path in sorted([DAEMON / "pyproject.toml", DAEMON / "requirements.txt", *DAEMON.glob("src/**/*.py")]):
        digest.update(bytes(path.relative_to(DAEMON)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def requirements(target: Target) -> Iterator[str]:
    """The pins that apply to the target. pip would test their markers against the controller."""
    from packaging.markers import Marker  # ansible-core brings it, but its import test does not

    environment = {
        "python_version": target.minor_version,
        "python_full_version": target.python,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": target.machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    for line in (DAEMON / "requirements.txt").read_text().replace("\\\n", " ").splitlines():
        requirement, _flag, hashes = line.partition("--hash")
        pin, _semicolon, marker = requirement.partition(";")
        if not marker.strip() or Marker(marker).evaluate(environment):
            yield f"{pin.strip()} --hash{hashes}"


def build(target: Target, wheel_dir: str | None = None) -> Path:
    """Returns a zip of wheels, which is kept for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlfleet" / "scaler"
    bundle = cache / f"{release_id(target)}.zip"
    if bundle.exists():
        return bundle
    with naming_missing_libraries():
        for builder in ("hatchling", "pip"):
            if not importlib.util.find_spec(builder):
                raise ModuleNotFoundError(name=builder)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        scratch = Path(folder)
        download(target, scratch / "wheels", wheel_dir)
        _pip("wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", scratch / "wheels", DAEMON)
        with zipfile.ZipFile(scratch / "bundle.zip", "w") as archive:
            for wheel in sorted((scratch / "wheels").glob("*.whl")):
                archive.write(wheel, wheel.name)
        (scratch / "bundle.zip").replace(bundle)
    return bundle


def download(target: Target, destination: Path, wheel_dir: str | None = None) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        print(*requirements(target), sep="\n", file=pins, flush=True)
        _pip(
            *("download", "--no-deps", "--require-hashes", "--only-binary=:all:", "--implementation=cp"),
            f"--python-version={target.python}",
            *(f"--platform={platform}" for platform in target.platforms),
            *(("--no-index", f"--find-links={wheel_dir}") if wheel_dir else ()),
            *("--dest", destination, "--requirement", pins.name),
        )


def _pip(*arguments: str | Path) -> None:
    try:
        run(sys.executable, "-m", "pip", *arguments, "--quiet", "--disable-pip-version-check")
    except RefusalError as error:
        raise RefusalError(
            f"The controller could not gather the scaler's wheels from a package index or scaler_wheel_dir.\n{error}"
        ) from None
