"""The scoring front end of one deployment.

That a managed one refuses beyond 2 x concurrency x instances is documented. That it forwards `concurrency` requests
to each instance, and counts the wait towards the timeout, is our reading of that. Where the others wait is not
documented, so there is a switch: they wait in one queue, unless the variable LAB_FRONT_END is `in-turn`, on the
deployment or in the stand-in's environment. Then they are dealt out in turn, and each waits for its own instance.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

import isodate

from lab.web import Request, Response

from .account import Json

SWITCH = "LAB_FRONT_END"
ONE_QUEUE, IN_TURN = "one-queue", "in-turn"

_MODEL_STATUS = "ms-azureml-model-error-statuscode"


@dataclass(frozen=True)
class Answer:
    at: float  # by the wall clock, when it was given
    status: int
    seconds: float
    model_status: int | None  # None if the request never reached the container, or timed out there


class FrontEnd:
    def __init__(
        self, deployment: Json, ports: list[int], record: Callable[[Answer], object] = lambda answer: None
    ) -> None:
        properties = deployment["properties"]
        settings = properties["requestSettings"]
        self._managed = properties["endpointComputeType"] == "Managed"
        self._timeout: float = isodate.parse_duration(settings["requestTimeout"]).total_seconds()
        self._queue_wait: float = isodate.parse_duration(settings["maxQueueWait"]).total_seconds()
        concurrency = settings["maxConcurrentRequestsPerInstance"]
        self._limit = 2 * concurrency * len(ports)
        way = properties["environmentVariables"].get(SWITCH) or os.environ.get(SWITCH) or ONE_QUEUE
        groups = {ONE_QUEUE: [ports], IN_TURN: [[port] for port in ports]}[way]
        self._queues = itertools.cycle([_Queue(group * concurrency) for group in groups])
        self._record = record
        self._successor: FrontEnd | None = None
        self._counting = threading.Condition()
        self.in_progress = 0
        self.refused = 0

    def score(self, request: Request) -> Response:
        arrived = time.monotonic()
        with self._counting:
            successor = self._successor
            queue = None if successor else self._admit()
        if successor:
            return successor.score(request)
        response = self._wait_and_forward(request, queue, arrived) if queue else Response(429)
        model_status = 200 if response.status == 200 else int(response.headers.get(_MODEL_STATUS, 0)) or None
        self._record(Answer(time.time(), response.status, time.monotonic() - arrived, model_status))
        return response

    def hand_over(self, successor: FrontEnd | None) -> None:
        """Returns when its own requests have ended, so that its instances can be stopped."""
        with self._counting:
            self._successor = successor
            self._counting.wait_for(lambda: not self.in_progress, self._timeout)

    def _admit(self) -> _Queue | None:
        if self._managed and self.in_progress >= self._limit:
            self.refused += 1
            return None
        self.in_progress += 1
        return next(self._queues)

    def _wait_and_forward(self, request: Request, queue: _Queue, arrived: float) -> Response:
        port = queue.take(self._timeout if self._managed else self._queue_wait)
        try:
            return self._forward(request, port, arrived) if port else Response(408 if self._managed else 503)
        finally:
            if port:
                queue.give_back(port)
            with self._counting:
                self.in_progress -= 1
                self._counting.notify_all()

    def _forward(self, request: Request, port: int, arrived: float) -> Response:
        left = max(arrived + self._timeout - time.monotonic(), 0.001)
        try:
            with closing(HTTPConnection("127.0.0.1", port, timeout=left)) as connection:
                connection.request("POST", "/score", request.body, {"Content-Type": request.headers["content-type"]})
                answer = connection.getresponse()
                status, body = answer.status, answer.read()
        except TimeoutError:
            return Response(408 if self._managed else 504)
        except (OSError, HTTPException):
            status, body = 502, b""
        if status == 200:
            return Response(200, body, {"Content-Type": "application/json"})
        return Response(424 if self._managed else 502, body, {_MODEL_STATUS: str(status)})


class _Queue:
    """First come, first served. A port is in `free` once for each request that its instance may still get."""

    def __init__(self, free: list[int]) -> None:
        self._free = deque(free)
        self._lock = threading.Lock()
        self._waiting: deque[threading.Condition] = deque()

    def take(self, seconds: float) -> int | None:
        turn = threading.Condition(self._lock)
        with turn:
            self._waiting.append(turn)
            served = turn.wait_for(lambda: self._waiting[0] is turn and self._free, seconds)
            port = self._free.popleft() if served else None
            self._waiting.remove(turn)
            self._call_the_next()
        return port

    def give_back(self, port: int) -> None:
        with self._lock:
            self._free.append(port)
            self._call_the_next()

    def _call_the_next(self) -> None:
        if self._waiting and self._free:
            self._waiting[0].notify()
