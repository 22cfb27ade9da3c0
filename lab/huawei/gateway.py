"""The API gateway: it authenticates, throttles and routes, and speaks each service's form of error."""

from __future__ import annotations

import json
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from lab.web import Request, Response
from slurm_scaler.cloud.connection import CloudError

from . import signature
from .services import Call, Route, Services


@dataclass
class GatewaySwitches:
    """What the gateway's documents leave open."""

    error_prefix: str = "APIGW"  # or APIG
    skew_has_own_code: bool = False
    calls_per_five_minutes: int | None = None  # for each API


@dataclass
class Gateway:
    services: Services
    project: str
    secret_keys: Mapping[str, str]
    lock: threading.RLock = field(default_factory=threading.RLock)
    switches: GatewaySwitches = field(default_factory=GatewaySwitches)
    is_down: bool = False
    calls: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=10_000))
    _recent: dict[Route, deque[float]] = field(default_factory=lambda: defaultdict(deque))

    def handle(self, request: Request) -> Response:
        url = urlsplit(request.target)
        host = request.headers.get("host", "")
        # A host named for one service serves only that one; any other address serves all three.
        serving = {route.service for route in self.services.routes if host.startswith(f"{route.service}.")}
        for route in self.services.routes:
            if (match := route.match(request.method, url.path)) and (not serving or route.service in serving):
                break
        else:
            return self._error(404, "0101", "The API does not exist or has not been published in the environment")
        try:
            signature.verify(request, self.secret_keys, time.time())
        except signature.BadSignatureError as error:
            own_code = self.switches.skew_has_own_code and isinstance(error, signature.ExpiredSignatureError)
            return self._error(
                401, "0303" if own_code else "0301", f"Incorrect IAM authentication information: {error}"
            )

        if self.is_down:
            return self._error(502, "0201", "Backend unavailable")
        with self.lock:
            if self._is_throttled(route):
                return self._error(429, "0308", "The throttling threshold has been reached")
            self.calls.append((time.time(), route.handler.__name__))
            try:
                if match["project"] != self.project:
                    raise CloudError("the project is not the caller's", 400, "AS.0008")
                body = json.loads(request.body or "null")
                status, answer = route.handler(Call(match.groupdict().get("id", ""), dict(parse_qsl(url.query)), body))
            except CloudError as error:
                return _service_error(route.service, error)
            except (KeyError, TypeError, ValueError) as error:
                code = "ces.0014" if route.service == "ces" else "AS.0002"
                return _service_error(route.service, CloudError(f"the request is not valid: {error!r}", 400, code))
        return Response(status) if answer is None else Response.json(answer, status)

    def _is_throttled(self, route: Route) -> bool:
        recent, now = self._recent[route], time.monotonic()
        while recent and now - recent[0] > 300:
            recent.popleft()
        limit = self.switches.calls_per_five_minutes
        if limit is not None and len(recent) >= limit:
            return True
        recent.append(now)
        return False

    def _error(self, status: int, number: str, message: str) -> Response:
        code = f"{self.switches.error_prefix}.{number}"
        return Response.json({"error_code": code, "error_msg": message, "request_id": uuid.uuid4().hex}, status)


def _service_error(service: str, error: CloudError) -> Response:
    status = error.status or 500
    if service == "ces":
        return Response.json({"http_code": str(status), "message": {"details": str(error), "code": error.code}}, status)
    return Response.json({"error": {"code": error.code, "message": str(error)}}, status)
