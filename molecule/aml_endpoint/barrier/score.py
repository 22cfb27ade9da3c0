"""A model that holds each request until the test releases it, so that no test depends on the machine's speed."""

import json
import os
import time
from pathlib import Path


def init() -> None:
    """There is nothing to load."""


def run(raw_data: str) -> str:
    folder = Path(json.loads(raw_data)["barrier"])
    running = folder / f"running-{os.getpid()}-{time.monotonic_ns()}"
    running.touch()
    (folder / f"at-once-{len(list(folder.glob('running-*')))}").touch()
    while not (folder / "released").exists():
        time.sleep(0.2)
    running.unlink()
    return "served"
