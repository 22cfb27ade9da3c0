"""Stands between the daemon and its services, and does to each call what the real world might."""

from __future__ import annotations

import errno
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slurm_scaler.cloud.connection import CloudError
from slurm_scaler.errors import SlurmError
from slurm_scaler.planning.saved_state import SavedState
from slurm_scaler.sim.clock import SimulatedClock
from slurm_scaler.state import Store


class Killed(BaseException):
    """kill -9: nothing in the daemon gets to handle it."""


@dataclass
class FaultRates:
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


class FillingStore(Store):
    """Keeps the state as JSON, so that a restarted daemon gets only what was saved."""

    is_full = False
    _saved_json = SavedState().to_json()

    def load(self) -> SavedState:
        return SavedState.model_validate_json(self._saved_json)

    def save(self, saved: SavedState) -> None:
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self._saved_json = saved.to_json()


class Unreliable:
    """Has the methods of `service`. `before` is told of each call, and may act first."""

    def __init__(
        self,
        service: object,
        errors: tuple[Exception, ...],
        rates: FaultRates,
        clock: SimulatedClock,
        rng: random.Random,
        before: Callable[[str, dict[str, Any]], None] = lambda _method, _fields: None,
    ) -> None:
        self._service = service
        self._errors = errors
        self._rates = rates
        self._clock = clock
        self._rng = rng
        self._before = before

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **fields: Any) -> Any:
            rates, roll = self._rates, self._rng.random
            if roll() < rates.kill:
                raise Killed
            if roll() < rates.slow:
                self._clock.sleep(self._rng.uniform(0, 15))
            if self._clock.monotonic() < rates.outage_until or roll() < rates.lost_request:
                raise self._rng.choice(self._errors).with_traceback(None)
            self._before(method, fields)
            answer = getattr(self._service, method)(*arguments, **fields)
            if roll() < rates.kill:
                raise Killed
            if roll() < rates.lost_answer:
                raise self._errors[-1].with_traceback(None)
            return answer

        return call
