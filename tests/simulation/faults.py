"""Stands between the daemon and its services, and does to each call what the real world might."""

from __future__ import annotations

import errno
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slurm_scaler.cloud.connection import CloudError
from slurm_scaler.errors import SlurmError
from slurm_scaler.sim.clock import SimulatedClock
from slurm_scaler.state import Memory, VolatileStore


class Killed(BaseException):
    """kill -9: nothing in the daemon gets to handle it."""


@dataclass
class Weather:
    """How likely each fault is for one call."""

    kill: float = 0
    lost_request: float = 0
    lost_answer: float = 0  # the write has landed
    slow: float = 0  # so that things change between two calls, or two pages
    outage_until: float = 0


CLOUD_ERRORS = (
    CloudError("HTTP 429 APIGW.0308: throttled", 429, "APIGW.0308"),
    CloudError("HTTP 200 without the service's JSON"),
    CloudError("HTTP 400 AS.0003: the group is locked", 400, "AS.0003"),
    CloudError("HTTP 502 APIG.0201: backend unavailable", 502, "APIG.0201"),
    CloudError("timed out"),
)
SLURM_ERRORS = (SlurmError("Socket timed out on send/recv operation"),)


class FillingStore(VolatileStore):
    is_full = False

    def save(self, memory: Memory) -> None:
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        super().save(memory)


class Unreliable:
    """Has the methods of `service`. `before` is told of each call, and may act first."""

    def __init__(
        self,
        service: object,
        errors: tuple[Exception, ...],
        weather: Weather,
        clock: SimulatedClock,
        dice: random.Random,
        before: Callable[[str, dict[str, Any]], None] = lambda _method, _fields: None,
    ) -> None:
        self._service = service
        self._errors = errors
        self._weather = weather
        self._clock = clock
        self._dice = dice
        self._before = before

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **fields: Any) -> Any:
            weather, roll = self._weather, self._dice.random
            if roll() < weather.kill:
                raise Killed
            if roll() < weather.slow:
                self._clock.sleep(self._dice.uniform(0, 15))
            if self._clock.monotonic() < weather.outage_until or roll() < weather.lost_request:
                raise self._dice.choice(self._errors).with_traceback(None)
            self._before(method, fields)
            answer = getattr(self._service, method)(*arguments, **fields)
            if roll() < weather.kill:
                raise Killed
            if roll() < weather.lost_answer:
                raise self._errors[-1].with_traceback(None)
            return answer

        return call
