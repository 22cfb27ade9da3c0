"""Azure Resource Manager in its own JSON. azure-ai-ml's entities drop fields, and take seconds to import."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from .._common.errors import RefusalError
from .documents import Json, at, state_of
from .sizing import Machine
from .workspace import PROVIDER, Credentials, Workspace

FAILED = ("Failed", "Canceled")
SETTLED = ("Succeeded", *FAILED)

_BUSY = re.compile(r"\bUpdating\b|[Aa]lready running|[Aa]nother operation|in progress")
_BUSY_SECONDS = 600
_NOT_RESERVED = re.compile(r"A100|H100|ND40RS_V2|ND96ASR_V4", re.IGNORECASE)


class ArmError(RefusalError):
    """The service refused a request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class OperationFailedError(RefusalError):
    """The service took a change on, and did not make it."""


class Arm:
    def __init__(self, workspace: Workspace, credentials: Credentials, timeout: float = 3600) -> None:
        from azure.core import PipelineClient
        from azure.core.pipeline import policies

        os.environ["NETRC"] = os.devnull  # or requests would put a login from ~/.netrc in place of each token
        if workspace.ca_file:
            # The one way that also reaches the SDK's blob client.
            os.environ["REQUESTS_CA_BUNDLE"] = str(Path(workspace.ca_file).expanduser().resolve(strict=True))
        self.workspace = workspace
        self.timeout = timeout
        self._origin = workspace.hosts.resource_manager
        try:
            self.credential = credentials.sign_in(workspace.hosts)
        except ValueError as error:
            raise RefusalError(f"credentials: {error}") from None
        chain: list[Any] = [
            policies.UserAgentPolicy(user_agent="mlfleet.ops"),
            policies.RetryPolicy(retry_total=3),
            policies.BearerTokenCredentialPolicy(self.credential, f"{self._origin}/.default"),
        ]
        self._client: Any = PipelineClient(self._origin, policies=chain)
        # Read first, so that a later 404 means a missing endpoint and not a misspelt workspace.
        self.location = str(self.call("GET", workspace.id)["location"])

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        return self._send(method, path, body)[0]

    def get(self, path: str) -> Json | None:
        try:
            return self.call("GET", path)
        except ArmError as error:
            if error.status != 404:
                raise
            return None

    def list(self, path: str) -> Iterator[Json]:
        link: str | None = path
        while link:
            page = self.call("GET", link)
            yield from page["value"]
            link = page.get("nextLink")

    def write(self, method: str, path: str, body: Callable[[], Json | None]) -> None:
        """Returns when the operation has ended. `body` is asked anew for each try, as the resource may have changed."""
        for _turn in self._polls(f"{short(path)} to take a change", min(self.timeout, _BUSY_SECONDS)):
            try:
                headers = self._send(method, path, body())[1]
                break
            except ArmError as error:
                if error.status not in (400, 409) or not _BUSY.search(str(error)):
                    raise
        if operation := headers.get("Azure-AsyncOperation"):
            for _turn in self._polls(short(path), self.timeout):
                status = self.call("GET", operation)
                if status["status"] in FAILED:
                    raise OperationFailedError(f"{short(path)} failed: {explain(status)}")
                if status["status"] == "Succeeded":
                    break

    def settled(self, path: str) -> Json | None:
        """The resource, once no operation is running on it."""
        for _turn in self._polls(short(path), self.timeout):
            resource = self.get(path)
            if resource is None or state_of(resource) in SETTLED:
                break
        return resource

    def last_error(self, resource: Json) -> str:
        with suppress(RefusalError):  # old operations are forgotten
            if operation := at(resource, "properties", "properties", "AzureAsyncOperationUri"):
                return explain(self.call("GET", operation))
        return "Azure no longer has the reason"

    def log(self, path: str, lines: int) -> str:
        return str(self.call("POST", f"{path}/getLogs", {"tail": lines}).get("content") or "")

    @cached_property
    def machines(self) -> dict[str, Machine]:
        """By lower-case name. Empty for a principal that may read only its resource group."""
        try:
            sizes = self.call("GET", f"{self.workspace.subscription}/{PROVIDER}/locations/{self.location}/vmSizes")
        except ArmError as error:
            if error.status != 403:
                raise
            return {}
        return {
            size["name"].lower(): Machine(
                size["vCPUs"], size["memoryGB"], size.get("gpus") or 0, not _NOT_RESERVED.search(size["name"])
            )
            for size in sizes["value"]
            if size.get("vCPUs") and size.get("memoryGB")
        }

    def _send(self, method: str, path: str, body: Json | None) -> tuple[Json, Any]:
        from azure.core.exceptions import AzureError, ClientAuthenticationError
        from azure.core.rest import HttpRequest

        # Of a link that the service gave, only the path is followed, so our token goes to no other host.
        parts = urlsplit(path)
        version = "" if "api-version=" in parts.query else urlencode({"api-version": self.workspace.api_version})
        url = f"{self._origin}{parts.path}?{'&'.join(filter(None, (parts.query, version)))}"
        try:
            response = self._client.send_request(
                HttpRequest(method, url, json=body), connection_timeout=20, read_timeout=120
            )
        except ClientAuthenticationError as error:
            raise RefusalError(f"Could not sign in to Azure; check the credentials and the cloud: {error}") from None
        except AzureError as error:
            raise RefusalError(f"Could not reach {self._origin}: {error}") from None
        try:
            document = json.loads(response.text() or "null") or {}
        except ValueError:
            raise RefusalError(f"{self._origin} answered HTTP {response.status_code}, and not in JSON") from None
        if response.status_code >= 300:
            problem = f"{method} {short(parts.path)} gave HTTP {response.status_code}: {explain(document)}"
            raise ArmError(problem, response.status_code)
        return document, response.headers

    @staticmethod
    def _polls(what: str, seconds: float) -> Iterator[None]:
        deadline, pause = time.monotonic() + seconds, 0.05
        yield
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 1.4, 15)
            yield
        raise RefusalError(f"Gave up after {seconds:g} s waiting for {what}. Azure carries on; run again to pick it up")


def short(path: str) -> str:
    """`my-endpoint/blue` for a deployment's ID."""
    return path.rpartition("/onlineEndpoints/")[2].replace("/deployments/", "/").rpartition(f"/{PROVIDER}/")[2]


def explain(answer: Json) -> str:
    return "; ".join(dict.fromkeys(_reasons(answer.get("error")))) or "Azure gave no reason"


def _reasons(error: Any) -> Iterator[str]:
    """The outer error says only that the request is invalid. The cause is deeper, often as JSON inside a message."""
    if isinstance(error, list):
        for item in error:
            yield from _reasons(item)
    elif isinstance(error, dict):
        message = str(error.get("message") or "")
        if inner := list(_reasons(_embedded(message))):
            yield from inner
        elif message:
            yield f"{error['code']}: {message}" if error.get("code") else message
        for key in ("error", "details", "innerError", "innererror"):
            yield from _reasons(error.get(key))
        if isinstance(error.get("errors"), dict):
            for name, problems in error["errors"].items():
                yield from (f"{name}: {problem}".lstrip(": ") for problem in _reasons(problems))
    elif isinstance(error, str):
        yield error


def _embedded(message: str) -> Any:
    if '{{"' in message:  # the service often doubles every brace
        message = message.replace("{{", "{").replace("}}", "}")
    try:
        return json.JSONDecoder().raw_decode(message, message.index("{"))[0]
    except ValueError:
        return None
