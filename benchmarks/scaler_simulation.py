"""The real loop through 30,000 seeded histories of faults."""

from __future__ import annotations

import logging
import sys
from concurrent.futures import ProcessPoolExecutor

from lab.workspace import say
from tests.simulation.histories import History, InvariantError


def play(seed: int) -> str | None:
    logging.disable(logging.CRITICAL)
    try:
        History(seed).play()
    except InvariantError as error:
        return str(error)
    return None


def main(count: int = 30_000) -> None:
    with ProcessPoolExecutor() as pool:
        broken = list(filter(None, pool.map(play, range(count), chunksize=50)))
    say("\n".join([*broken, f"{len(broken)} of {count} histories broke an invariant"]))
    sys.exit(bool(broken))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
