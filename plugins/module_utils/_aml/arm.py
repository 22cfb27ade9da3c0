"""A client of Azure Resource Manager (ARM). It uses plain JSON: azure-ai-ml drops fields, and is slow to import."""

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

from .._common.errors import RefusalError, ServiceError
from .._common.masking import mask
from .._common.network import ignore_netrc
from .documents import DERIVED_VARIABLES, FAILED, FINAL_STATES, VARIABLES, Json, at, compact, state_of
from .sizing import Machine
from .workspace import PROVIDER, Credentials, Workspace

_BUSY = re.compile(r"\bUpdating\b|[Aa]lready running|[Aa]nother operation|in progress")
_MAX_BUSY_SECONDS = 600
_SIZES_WITHOUT_RESERVE = re.compile(r"A100|H100|ND40RS_V2|ND96ASR_V4", re.IGNORECASE)


class OperationFailedError(RefusalError):
    """Azure accepted a change, but did not make it."""


class Arm:
    def __init__(self, workspace: Workspace, credentials: Credentials, timeout: float = 3600) -> None:
        from azure.core import PipelineClient
        from azure.core.pipeline import policies

        ignore_netrc()
        if workspace.ca_file:
            # The SDK's blob client takes the CA file only from this variable.
            os.environ["REQUESTS_CA_BUNDLE"] = str(Path(workspace.ca_file).expanduser().resolve(strict=True))
        self.workspace = workspace
        self.timeout = timeout
        self._origin = workspace.hosts.resource_manager
        try:
            self.credential = credentials.sign_in(workspace.hosts)
        except ValueError as error:
            raise RefusalError(f"The Azure credentials are not valid: {error} (see aml_endpoint_credentials)") from None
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
        except ServiceError as error:
            if error.status != 404:
                raise
            return None

    def list(self, path: str) -> Iterator[Json]:
        link: str | None = path
        while link:
            page = self.call("GET", link)
            yield from page["value"]
            link = page.get("nextLink")

    def start_write(self, method: str, path: str, body: Callable[[], Json | None]) -> str | None:
        """Returns the URL of the operation. `body` is called for each attempt, as the resource may have changed."""
        for _poll in self._polls(f"another operation on {display_name(path)}", min(self.timeout, _MAX_BUSY_SECONDS)):
            try:
                operation: str | None = self._send(method, path, body())[1].get("Azure-AsyncOperation")
                break
            except ServiceError as error:
                if error.status not in (400, 409) or not _BUSY.search(str(error)):
                    raise
        return operation

    def wait_for(self, operation: str, path: str) -> None:
        for _poll in self._polls(f"the change to {display_name(path)}", self.timeout):
            status = self.call("GET", operation)
            if status["status"] in FAILED:
                raise OperationFailedError(f"The change to {display_name(path)} failed: {_error_text(status)}")
            if status["status"] == "Succeeded":
                break

    def get_when_idle(self, path: str) -> Json | None:
        for _poll in self._polls(f"the operation on {display_name(path)}", self.timeout):
            resource = self.get(path)
            if resource is None or state_of(resource) in FINAL_STATES:
                break
        return resource

    def describe_failure(self, name: str, resource: Json | None) -> str:
        reason = "Azure gave no cause (it deletes old operations). Read the logs in Azure ML studio."
        with suppress(RefusalError):  # Azure deletes old operations
            if operation := at(resource, "properties", "properties", "AzureAsyncOperationUri"):
                reason = _error_text(self.call("GET", operation))
        return f"{name} is in the state {state_of(resource)}: {reason}"

    def log_tail(self, path: str, lines: int, live: Json | None, patch: Json | None = None) -> str:
        """A script may print its environment, so the old and the new values of the variables are masked."""
        log = str(self.call("POST", f"{path}/getLogs", {"tail": lines}).get("content") or "")
        old, new = (compact(at(document, *VARIABLES) or {}) for document in (live, patch))
        public = {name for names in DERIVED_VARIABLES.values() for name in names}
        variables = {name: value for name, value in {**old, **new}.items() if name not in public}
        return mask(log, [old[name] for name in variables if old.get(name) not in (None, variables[name])], variables)

    @cached_property
    def machines(self) -> dict[str, Machine]:
        """By lower-case name. Empty for a principal that may read only its resource group."""
        try:
            sizes = self.call("GET", f"{self.workspace.subscription}/{PROVIDER}/locations/{self.location}/vmSizes")
        except ServiceError as error:
            if error.status != 403:
                raise
            return {}
        return {
            size["name"].lower(): Machine(
                size["vCPUs"], size["memoryGB"], size.get("gpus") or 0, not _SIZES_WITHOUT_RESERVE.search(size["name"])
            )
            for size in sizes["value"]
            if size.get("vCPUs") and size.get("memoryGB")
        }

    def _send(self, method: str, path: str, body: Json | None) -> tuple[Json, Any]:
        from azure.core.exceptions import AzureError, ClientAuthenticationError
        from azure.core.rest import HttpRequest

        # Only the path of a link from Azure is used, so that the token is never sent to another host.
        parts = urlsplit(path)
        version = "" if "api-version=" in parts.query else urlencode({"api-version": self.workspace.api_version})
        url = f"{self._origin}{parts.path}?{'&'.join(filter(None, (parts.query, version)))}"
        try:
            response = self._client.send_request(
                HttpRequest(method, url, json=body), connection_timeout=20, read_timeout=120
            )
        except ClientAuthenticationError as error:
            raise RefusalError(
                f"Could not sign in to Azure. Check aml_endpoint_credentials and the workspace's cloud. Cause: {error}"
            ) from None
        except AzureError as error:
            raise ServiceError(
                f"Could not reach {self._origin}. Check the network and the proxy. Cause: {error}"
            ) from None
        status = response.status_code
        try:
            document = json.loads(response.text() or "null") or {}
        except ValueError:  # not a ServiceError, since a proxy's 404 does not mean that the resource is missing
            raise RefusalError(f"{self._origin} did not answer in JSON (HTTP {status}). Check the proxy.") from None
        if status >= 300:
            request, code = f"{method} {display_name(parts.path)}", at(document.get("error") or document, "code")
            raise ServiceError(f"Azure answered {request} with HTTP {status}: {_error_text(document)}", status, code)
        return document, response.headers

    @staticmethod
    def _polls(what: str, seconds: float) -> Iterator[None]:
        deadline, pause = time.monotonic() + seconds, 0.05
        yield
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 1.4, 15)
            yield
        raise RefusalError(
            f"Timed out after {seconds:g} s waiting for {what}. The operation continues in Azure. Run again later."
        )


def display_name(path: str) -> str:
    """`my-endpoint/blue` for a deployment's ID."""
    return path.rpartition("/onlineEndpoints/")[2].replace("/deployments/", "/").rpartition(f"/{PROVIDER}/")[2]


def _error_text(answer: Json) -> str:
    """Azure Monitor's errors are not under `error`."""
    return "; ".join(dict.fromkeys(_reasons(answer.get("error") or answer))) or "Azure gave no reason"


def _reasons(error: Any) -> Iterator[str]:
    """The outer error says only that the request is invalid. The cause is nested, often as JSON inside a message."""
    if isinstance(error, list):
        for item in error:
            yield from _reasons(item)
    elif isinstance(error, dict):
        message = str(error.get("message") or "")
        if inner := list(_reasons(_json_inside(message))):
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


def _json_inside(message: str) -> Any:
    if '{{"' in message:  # the service often doubles every brace
        message = message.replace("{{", "{").replace("}}", "}")
    try:
        return json.JSONDecoder().raw_decode(message, message.index("{"))[0]
    except ValueError:
        return None
