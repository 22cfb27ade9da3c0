"""Programs from conda-forge, unpacked into the lab's cache. The user needs no conda."""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
from pathlib import Path

from .workspace import CACHE, say


def programs(*specs: str) -> Path:
    """Returns the folder that holds them."""
    prefix = CACHE / f"conda-{hashlib.sha256(repr(specs).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "conda.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            say(f"Fetching {', '.join(specs)} from conda-forge, once")
            asyncio.run(_install(specs, prefix))
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=CACHE / "conda-index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=CACHE / "conda-packages", show_progress=False)
