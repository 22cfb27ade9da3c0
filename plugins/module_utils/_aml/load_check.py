"""A bounded number of scoring requests from several callers, none of them retried."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from .._common.declared import Declared
from .._common.errors import RefusalError
from .arm import Arm
from .documents import Json, at
from .sizing import check_range

_LARGEST_REQUEST_BYTES = 10 * 2**20
_NO_ANSWER = 0
_MEANINGS = {
    _NO_ANSWER: "no answer: the endpoint cannot be reached from here, or max_seconds ran out",
    401: "the key or token was refused",
    403: "these credentials may not score, or the endpoint is closed to this network",
    404: "no deployment has traffic, or none has that name",
    408: "timed out: the wait and the work took longer than request_timeout_ms",
    424: "the model's container answered with an error; read its log",
    429: "overloaded: over 2 x concurrency x instances in progress, or over the endpoint's rate limit",
    500: "a fault in Azure ML itself",
    502: "the scoring script crashed (Kubernetes); read its log",
    503: "overloaded (Kubernetes): no instance was free within max_queue_wait_ms",
    504: "timed out (Kubernetes): longer than request_timeout_ms",
}


@dataclass(frozen=True)
class LoadCheck(Declared):
    callers: int
    request: Any = None
    request_file: Optional[str] = None
    content_type: str = "application/json"
    requests: Optional[int] = None
    max_seconds: float = 300
    max_failures: int = 0
    max_p95_seconds: Optional[float] = None

    def __post_init__(self) -> None:
        if (self.request is None) == (self.request_file is None):
            raise ValueError("give the sample request as either request or request_file")
        check_range("callers", self.callers, 1, 500)
        check_range("requests", self.requests, self.callers, 10_000)
        check_range("max_seconds", self.max_seconds, 0.1, 3600)
        check_range("max_failures", self.max_failures, 0, 10_000)
        check_range("max_p95_seconds", self.max_p95_seconds, 0.001, 3600)

    @property
    def total(self) -> int:
        return self.requests or 4 * self.callers

    def body(self) -> bytes:
        if self.request_file is None:
            return (self.request if isinstance(self.request, str) else json.dumps(self.request)).encode()
        path = Path(self.request_file).expanduser().absolute()
        if not path.is_file() or path.stat().st_size > _LARGEST_REQUEST_BYTES:
            raise RefusalError(f"request_file is {path}; it must be a file of at most 10 MiB")
        content = path.read_bytes()
        if self.content_type != "application/json":
            return content
        try:
            return content.decode(json.detect_encoding(content)).encode()  # Notepad's byte-order mark is no JSON
        except UnicodeDecodeError:
            raise RefusalError(f"{path} is not UTF-8; save it as that, or set content_type") from None


@dataclass(frozen=True)
class Report:
    check: LoadCheck
    answers: list[tuple[int, float]]  # status and seconds
    seconds: float

    @property
    def served(self) -> list[float]:
        return sorted(seconds for status, seconds in self.answers if 200 <= status < 300)

    def percentile(self, share: float) -> float | None:
        """Of the served requests only: a quick 429 would flatter it."""
        served = self.served
        return round(served[math.ceil(share * len(served)) - 1], 3) if served else None

    def statuses(self) -> list[Json]:
        return [
            {"status": status, "count": count, "meaning": _meaning(status)}
            for status, count in sorted(Counter(status for status, _seconds in self.answers).items())
        ]

    def faults(self) -> list[str]:
        faults = []
        if unsent := self.check.total - len(self.answers):
            faults.append(f"{unsent} requests were not sent within max_seconds ({self.check.max_seconds:g})")
        if not self.served or len(self.answers) - len(self.served) > self.check.max_failures:
            faults += [
                f"{row['count']} of {len(self.answers)} got {row['status'] or 'nothing'} ({row['meaning']})"
                for row in self.statuses()
                if not 200 <= row["status"] < 300
            ]
        if self.check.max_p95_seconds and (p95 := self.percentile(0.95) or 0) > self.check.max_p95_seconds:
            faults.append(f"p95 is {p95:g} s, over max_p95_seconds ({self.check.max_p95_seconds:g})")
        return faults

    def summary(self) -> Json:
        return {
            "passed": not self.faults(),
            "sent": len(self.answers),
            "served": len(self.served),
            "seconds": round(self.seconds, 3),
            "requests_per_second": round(len(self.served) / self.seconds, 2),
            "p50_seconds": self.percentile(0.5),
            "p95_seconds": self.percentile(0.95),
            "statuses": self.statuses(),
        }


def run(arm: Arm, endpoint: str, deployment: str | None, check: LoadCheck) -> Report:
    import requests

    body = check.body()
    path = arm.workspace.path(endpoint)
    properties = arm.call("GET", path)["properties"]
    url = properties.get("scoringUri")
    if not url:
        raise RefusalError(f"{endpoint} has no scoring address yet; it is {properties.get('provisioningState')}")
    headers = {"Authorization": f"Bearer {_token(arm, path, properties)}", "Content-Type": check.content_type}
    if deployment:
        headers["azureml-model-deployment"] = deployment
    started = time.monotonic()

    def call(caller: int) -> list[tuple[int, float]]:
        # Each has its own share, or those that are refused at once would use up the others' requests.
        answers = []
        with requests.Session() as session:
            for _number in range(caller, check.total, check.callers):
                sent = time.monotonic()
                if (left := started + check.max_seconds - sent) <= 0:
                    break
                try:
                    status = session.post(url, body, headers=headers, timeout=left, allow_redirects=False).status_code
                except requests.RequestException:
                    status = _NO_ANSWER
                answers.append((status, time.monotonic() - sent))
        return answers

    with ThreadPoolExecutor(check.callers) as pool:
        answers = [answer for share in pool.map(call, range(check.callers)) for answer in share]
    report = Report(check, answers, time.monotonic() - started)
    closed = str(properties.get("publicNetworkAccess")).lower() == "disabled"
    if closed and all(status in (_NO_ANSWER, 403) for status, _seconds in answers):
        raise RefusalError(f"{endpoint} has public_network_access disabled; check it from inside its network")
    return report


def _meaning(status: int) -> str:
    return "served" if 200 <= status < 300 else _MEANINGS.get(status, "not a status that Azure ML documents")


def _token(arm: Arm, path: str, properties: Json) -> str:
    from azure.core.exceptions import AzureError

    mode = str(at(properties, "authMode")).lower()
    if mode == "key":
        return str(arm.call("POST", f"{path}/listKeys")["primaryKey"])
    if mode == "amltoken":
        return str(arm.call("POST", f"{path}/token")["accessToken"])
    try:
        return arm.credential.get_token(f"{arm.workspace.hosts.scoring_audience}/.default").token
    except AzureError as error:
        raise RefusalError(f"Could not get a token for scoring: {error}") from None
