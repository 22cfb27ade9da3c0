"""Sends a limited number of scoring requests from several callers. No request is retried."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

from .._common.declared import Declared
from .._common.errors import RefusalError
from .._common.masking import mask
from .answers import is_right
from .arm import Arm
from .documents import VARIABLES, Json, at, compact
from .sizing import check_range

_MAX_FILE_BYTES = 10 * 2**20
_DEFAULT_TOLERANCE = 1e-5
_SHOWN_CHARACTERS = 300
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
    expect: Any = None
    expect_file: Optional[str] = None
    tolerance: Optional[float] = None

    def __post_init__(self) -> None:
        if (self.request is None) == (self.request_file is None):
            raise ValueError("Set exactly one of request and request_file, to give the sample request.")
        if self.expect is not None and self.expect_file is not None:
            raise ValueError("Set only one of expect and expect_file, to give the right answer.")
        if self.expect == {}:
            raise ValueError("expect has no keys, so it would accept any answer. Give the keys that must be right.")
        check_range("tolerance", self.tolerance, 0, 1)
        check_range("callers", self.callers, 1, 500)
        check_range("requests", self.requests, self.callers, 10_000)
        check_range("max_seconds", self.max_seconds, 0.1, 3600)
        check_range("max_failures", self.max_failures, 0, 10_000)
        check_range("max_p95_seconds", self.max_p95_seconds, 0.001, 3600)

    @property
    def total(self) -> int:
        return self.requests or 4 * self.callers

    def scaled(self, callers: int) -> LoadCheck:
        """The same check with another number of callers, who each send as many requests as before."""
        return dataclasses.replace(self, callers=callers, requests=min(self.total * callers // self.callers, 10_000))

    def settings(self) -> Json:
        """For the digest of a failed gate, which must not change for a gate that states no answer."""
        settings = dataclasses.asdict(self)
        answer = {key: settings.pop(key) for key in ("expect", "expect_file", "tolerance")}
        return {**settings, **compact({**answer, "expect": self.expected()})}

    def check_files(self) -> None:
        self.body()
        self.expected()

    def expected(self) -> Any:
        if self.expect_file is None:
            return self.expect
        try:
            expected = json.loads(_read("expect_file", self.expect_file))
        except (ValueError, RecursionError):
            expected = None
        if expected in (None, {}):
            raise RefusalError(f"expect_file {self.expect_file} has no answer in JSON. Save the right answer in it.")
        return expected

    def body(self) -> bytes:
        if self.request_file is None:
            return (self.request if isinstance(self.request, str) else json.dumps(self.request)).encode()
        content = _read("request_file", self.request_file)
        if self.content_type != "application/json":
            return content
        try:
            return str(json.loads(content, cls=_Unparsed)).encode()
        except UnicodeError:
            raise RefusalError(
                f"{self.request_file} is not UTF-8. Save it as UTF-8, or set content_type if it is not JSON."
            ) from None


def _read(key: str, name: str) -> bytes:
    path = Path(name).expanduser().absolute()
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise RefusalError(f"{key} {path} is missing or larger than 10 MiB. Give a file of up to that size.")
    return path.read_bytes()


@dataclass(frozen=True)
class Report:
    check: LoadCheck
    answers: list[tuple[int, float]]  # status and seconds
    seconds: float
    wrong: int = 0  # of the served
    wrong_answer: str = field(default="", repr=False)  # the start of the first
    unsent: int = 0

    @cached_property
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
        if self.unsent:
            problems.append(f"{self.unsent} requests were not sent within max_seconds ({self.check.max_seconds:g}).")
        if not self.served or len(self.answers) - len(self.served) > self.check.max_failures:
            problems += self._failed_requests()
        if self.wrong:
            how = "are not the answer that is expected" if self._expects else "report an error"
            problems.append(f"{self.wrong} of {len(self.served)} answers {how}, although their status is 200.")
        if self.check.max_p95_seconds and (p95 := self.percentile(0.95) or 0) > self.check.max_p95_seconds:
            problems.append(f"The p95 latency is {p95:g} s, above max_p95_seconds ({self.check.max_p95_seconds:g}).")
        return problems

    @property
    def _expects(self) -> bool:
        return self.check.expect is not None or self.check.expect_file is not None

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
        lines += [*self._failed_requests(), *self.problems()]
        if self.wrong:
            lines.append(f"The first of them is: {self.wrong_answer}")
        elif self._expects and self.served:
            lines.append("Every answer is right.")
        return "\n".join(dict.fromkeys(lines))

    def figures(self) -> str:
        """Of a check that passed, for one line."""
        rate, right = len(self.served) / self.seconds, ", every answer right" if self._expects else ""
        return (
            f"{len(self.served)} of {len(self.answers)} requests served to {self.check.callers} caller(s), "
            f"{rate:.1f} a second, p95 {self.percentile(0.95):g} s{right}"
        )

    def summary(self) -> Json:
        return {
            "passed": self.passed,
            "sent": len(self.answers),
            "served": len(self.served),
            "wrong": self.wrong,
            "seconds": round(self.seconds, 3),
            "requests_per_second": round(len(self.served) / self.seconds, 2),
            "p50_seconds": self.percentile(0.5),
            "p95_seconds": self.percentile(0.95),
            "statuses": self.statuses(),
        }


def run(arm: Arm, endpoint: str, deployment: str | None, check: LoadCheck, for_seconds: float | None = None) -> Report:
    """With `for_seconds`, callers go on for that long, or until more requests have failed than the check allows."""
    path = arm.workspace.path(endpoint)
    properties = arm.call("GET", path)["properties"]
    url = properties.get("scoringUri")
    if not url:
        raise RefusalError(f"{endpoint} has no scoring URL. Wait for Azure to finish creating it, and run again.")
    headers = {"Authorization": f"Bearer {_token(arm, path, properties)}", "Content-Type": check.content_type}
    if deployment:
        headers["azureml-model-deployment"] = deployment
    callers = _Callers(check, url, headers, for_seconds)
    with ThreadPoolExecutor(check.callers) as pool:
        answers = [answer for share in pool.map(callers.call, range(check.callers)) for answer in share]
    seconds = time.monotonic() - callers.started

    closed = str(properties.get("publicNetworkAccess")).lower() == "disabled"
    if closed and all(status in (_NO_ANSWER, 403) for status, _seconds in answers):
        raise RefusalError(f"{endpoint} has public_network_access disabled. Run this from inside its private network.")
    shown = _printable(arm, endpoint, deployment, callers.wrong_answer) if callers.wrong else ""
    return Report(check, answers, seconds, callers.wrong, shown, 0 if for_seconds else check.total - len(answers))


def require_access(arm: Arm, endpoint: str) -> None:
    """Fails as a check would if the credentials may not score."""
    path = arm.workspace.path(endpoint)
    _token(arm, path, arm.call("GET", path)["properties"])


class _Callers:
    def __init__(self, check: LoadCheck, url: str, headers: dict[str, str], for_seconds: float | None) -> None:
        self._check, self._url, self._headers, self._for_seconds = check, url, headers, for_seconds
        self._body, self._expected = check.body(), check.expected()
        self._tolerance = _DEFAULT_TOLERANCE if check.tolerance is None else check.tolerance
        self._right_answer: bytes | None = None  # most models repeat it, and it need not be parsed again
        self.wrong_answer = b""
        self.wrong = self._failures = 0
        self._counting = threading.Lock()
        self.started = time.monotonic()

    def call(self, caller: int) -> list[tuple[int, float]]:
        import requests

        check, answers = self._check, []
        # Each caller has a fixed share. Otherwise callers that are refused at once would use up all the requests.
        share = itertools.count() if self._for_seconds else range(caller, check.total, check.callers)
        with requests.Session() as session:
            for _number in share:
                sent = time.monotonic()
                left = self.started + (self._for_seconds or check.max_seconds) - sent
                if left <= 0 or (self._for_seconds and self._failures > check.max_failures):
                    break
                try:
                    timeout = check.max_seconds if self._for_seconds else left
                    reply = session.post(
                        self._url, self._body, headers=self._headers, timeout=timeout, allow_redirects=False
                    )
                    status, body = reply.status_code, reply.content
                except requests.RequestException:
                    status, body = _NO_ANSWER, b""
                answers.append((status, time.monotonic() - sent))
                self._count(status, body)
        return answers

    def _count(self, status: int, body: bytes) -> None:
        with self._counting:
            if not 200 <= status < 300:
                self._failures += 1
            elif body == self._right_answer or is_right(body, self._expected, self._tolerance):
                self._right_answer = body
            else:
                self.wrong_answer = self.wrong_answer or body
                self.wrong += 1


def _printable(arm: Arm, endpoint: str, deployment: str | None, body: bytes) -> str:
    """An error in an answer may quote the deployment's variables."""
    text = body.decode(errors="replace")
    listing = f"{arm.workspace.path(endpoint)}/deployments"
    for name in [deployment] if deployment else [item["name"] for item in arm.list(listing)]:
        variables = compact(at(arm.get(arm.workspace.path(endpoint, name)), *VARIABLES) or {})
        for _encoding in range(3):  # as it is, in JSON, and in JSON that was encoded twice
            text = mask(text, variables=variables)
            variables = {key: json.dumps(value)[1:-1] for key, value in variables.items()}
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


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
