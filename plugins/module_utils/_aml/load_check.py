"""Sends a limited number of scoring requests from several callers. No request is retried."""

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

_MAX_REQUEST_BYTES = 10 * 2**20
_NO_ANSWER = 0
_MEANINGS = {
    _NO_ANSWER: "the endpoint cannot be reached from this host, or max_seconds ran out",
    401: "the key or token was refused; check aml_endpoint_credentials and the endpoint's auth_mode",
    403: "these credentials have no permission to score, or the endpoint is closed to this network",
    404: "no deployment has traffic, or the named deployment does not exist",
    408: "timed out: waiting and scoring together took longer than request_timeout_ms",
    424: "the model's container answered with an error; read its log",
    429: "overloaded: raise the deployment's `load`, or ask Azure to raise the endpoint's rate limit",
    500: "an internal error of Azure ML; try again later",
    502: "the scoring script crashed (Kubernetes); read its log",
    503: "overloaded (Kubernetes): no instance was free within max_queue_wait_ms",
    504: "timed out (Kubernetes): scoring took longer than request_timeout_ms",
}


class _Unparsed(json.JSONDecoder):
    """Makes `json.loads` return the decoded text. Parsing it would round long numbers, and so change the request."""

    def decode(self, s: str, _w: object = None) -> str:
        return s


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
            raise ValueError("Set exactly one of request and request_file, to give the sample request.")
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
        if not path.is_file() or path.stat().st_size > _MAX_REQUEST_BYTES:
            raise RefusalError(f"request_file {path} is missing or larger than 10 MiB. Give a file of up to that size.")
        content = path.read_bytes()
        if self.content_type != "application/json":
            return content
        try:
            return str(json.loads(content, cls=_Unparsed)).encode()
        except UnicodeError:
            raise RefusalError(
                f"{path} is not UTF-8. Save it as UTF-8, or set content_type if it is not JSON."
            ) from None


@dataclass(frozen=True)
class Report:
    check: LoadCheck
    answers: list[tuple[int, float]]  # status and seconds
    seconds: float

    @property
    def served(self) -> list[float]:
        return sorted(seconds for status, seconds in self.answers if 200 <= status < 300)

    def percentile(self, share: float) -> float | None:
        """Counts only served requests, because a quick HTTP 429 would make the result look better."""
        served = self.served
        return round(served[math.ceil(share * len(served)) - 1], 3) if served else None

    def statuses(self) -> list[Json]:
        return [
            {"status": status, "count": count, "meaning": _meaning(status)}
            for status, count in sorted(Counter(status for status, _seconds in self.answers).items())
        ]

    @property
    def passed(self) -> bool:
        return not self.problems()

    def problems(self) -> list[str]:
        problems = []
        if unsent := self.check.total - len(self.answers):
            problems.append(f"{unsent} requests were not sent within max_seconds ({self.check.max_seconds:g}).")
        if not self.served or len(self.answers) - len(self.served) > self.check.max_failures:
            problems += self._failed_requests()
        if self.check.max_p95_seconds and (p95 := self.percentile(0.95) or 0) > self.check.max_p95_seconds:
            problems.append(f"The p95 latency is {p95:g} s, above max_p95_seconds ({self.check.max_p95_seconds:g}).")
        return problems

    def _failed_requests(self) -> list[str]:
        return [
            f"{row['count']} of {len(self.answers)} requests got {row['status'] or 'no answer'} ({row['meaning']})."
            for row in self.statuses()
            if not 200 <= row["status"] < 300
        ]

    def text(self) -> str:
        lines = [f"{len(self.served)} of {len(self.answers)} requests were served in {self.seconds:.1f} s."]
        if self.served:
            rate, p50, p95 = len(self.served) / self.seconds, self.percentile(0.5), self.percentile(0.95)
            lines.append(f"That is {rate:.1f} requests a second. Half took up to {p50:g} s, and 95% up to {p95:g} s.")
        return "\n".join(dict.fromkeys([*lines, *self._failed_requests(), *self.problems()]))

    def summary(self) -> Json:
        return {
            "passed": self.passed,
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
        raise RefusalError(f"{endpoint} has no scoring URL. Wait for Azure to finish creating it, and run again.")
    headers = {"Authorization": f"Bearer {_token(arm, path, properties)}", "Content-Type": check.content_type}
    if deployment:
        headers["azureml-model-deployment"] = deployment
    started = time.monotonic()

    def call(caller: int) -> list[tuple[int, float]]:
        # Each caller has a fixed share. Otherwise callers that are refused at once would use up all the requests.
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
        raise RefusalError(f"{endpoint} has public_network_access disabled. Run this from inside its private network.")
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
        raise RefusalError(f"Could not get a token for scoring. Check the credentials. Cause: {error}") from None
