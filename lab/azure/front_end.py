"""The scoring front end of one deployment.

That a managed one refuses beyond 2 x concurrency x instances is documented. That it forwards `concurrency` requests
to each instance, and counts the wait towards the timeout, is our reading of that.
"""

from __future__ import annotations

import queue
import threading
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import isodate

from lab.web import Request, Response

from .account import Json


class FrontEnd:
    def __init__(self, deployment: Json, ports: list[int]) -> None:
        settings = deployment["properties"]["requestSettings"]
        self._managed = deployment["properties"]["endpointComputeType"] == "Managed"
        self._timeout: float = isodate.parse_duration(settings["requestTimeout"]).total_seconds()
        self._queue_wait: float = isodate.parse_duration(settings["maxQueueWait"]).total_seconds()
        slots = ports * settings["maxConcurrentRequestsPerInstance"]
        self._limit = 2 * len(slots)
        self._counting = threading.Lock()
        self.in_progress = 0
        self.refused = 0
        # Only the oldest request waits for a slot, so that a new request cannot overtake it.
        self._turns: list[object] = []
        self._turn_changed = threading.Condition()
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for port in slots:
            self._free.put(port)

    def score(self, request: Request) -> Response:
        if not self._managed:
            return self._wait_and_forward(request, self._queue_wait, no_slot=503, timed_out=504)
        with self._counting:
            if self.in_progress >= self._limit:
                self.refused += 1
                return Response(429)
            self.in_progress += 1
        try:
            return self._wait_and_forward(request, self._timeout, no_slot=408, timed_out=408)
        finally:
            with self._counting:
                self.in_progress -= 1

    def _wait_and_forward(self, request: Request, max_wait: float, no_slot: int, timed_out: int) -> Response:
        arrived = time.monotonic()
        port = self._take_slot(arrived + max_wait)
        if port is None:
            return Response(no_slot)
        left = max(arrived + self._timeout - time.monotonic(), 0.001)
        try:
            with closing(HTTPConnection("127.0.0.1", port, timeout=left)) as connection:
                connection.request("POST", "/score", request.body, {"Content-Type": request.headers["content-type"]})
                answer = connection.getresponse()
                status, body = answer.status, answer.read()
        except TimeoutError:
            return Response(timed_out)
        except (OSError, HTTPException):
            status, body = 502, b""
        finally:
            self._free.put(port)
        if status == 200:
            return Response(200, body, {"Content-Type": "application/json"})
        return Response(424 if self._managed else 502, body, {"ms-azureml-model-error-statuscode": str(status)})

    def _take_slot(self, deadline: float) -> int | None:
        turn = object()
        with self._turn_changed:
            self._turns.append(turn)
            first = self._turn_changed.wait_for(lambda: self._turns[0] is turn, deadline - time.monotonic())
        try:
            return self._free.get(timeout=max(deadline - time.monotonic(), 0)) if first else None
        except queue.Empty:
            return None
        finally:
            with self._turn_changed:
                self._turns.remove(turn)
                self._turn_changed.notify_all()
