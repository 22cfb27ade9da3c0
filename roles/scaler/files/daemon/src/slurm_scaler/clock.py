from __future__ import annotations

import time


class Clock:
    """The system's clock. A simulation passes its own."""

    def now(self) -> float:
        """Seconds since the epoch, to compare with Slurm's and the cloud's timestamps."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never jump, to measure periods."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
