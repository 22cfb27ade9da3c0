from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Protocol

from ..clock import Clock


class Timers(Protocol):
    def now(self) -> float: ...

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None: ...


class SimulatedClock(Clock):
    """Sleeping jumps from one event to the next, and runs each."""

    def __init__(self, epoch: float = 1_800_000_000) -> None:
        self.epoch = epoch
        self.error = 0.0  # of the master's wall clock
        self.cloud_time = _TrueTime(self)
        self._elapsed = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self.epoch + self._elapsed + self.error

    def monotonic(self) -> float:
        return self._elapsed

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self._elapsed + seconds, next(self._order), callback))

    def until_next_event(self) -> float:
        return self._events[0][0] - self._elapsed if self._events else math.inf

    def sleep(self, seconds: float) -> None:
        until = self._elapsed + seconds
        while self._events and self._events[0][0] <= until:
            self._elapsed, _order, callback = heapq.heappop(self._events)
            callback()
        self._elapsed = until


class _TrueTime:
    def __init__(self, clock: SimulatedClock) -> None:
        self._clock = clock

    def now(self) -> float:
        return self._clock.epoch + self._clock.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        self._clock.call_later(seconds, callback)
