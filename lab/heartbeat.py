"""Shows that the demo is alive while a step has nothing to say."""

from __future__ import annotations

import sys
import threading
import time


class Heartbeat:
    """Stands in for sys.stdout, and prints the time so far whenever that has been silent."""

    def __init__(self, silence: float = 10) -> None:
        self._silence = silence
        self._stream = sys.stdout
        self._started = self._spoke = time.monotonic()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> None:
        sys.stdout = self
        self._thread.start()

    def __exit__(self, *_error: object) -> None:
        self._over.set()
        self._thread.join()
        sys.stdout = self._stream

    def write(self, text: str) -> int:
        self._spoke = time.monotonic()
        return self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()

    def _beat(self) -> None:
        while not self._over.wait(self._silence / 10):
            if time.monotonic() - self._spoke > self._silence:
                minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
                self.write(f"  ... still working, {minutes}:{seconds:02} in\n")
                self.flush()
