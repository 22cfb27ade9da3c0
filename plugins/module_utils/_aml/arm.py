"""A client of Azure Resource Manager (ARM). It uses plain JSON: azure-ai-ml drops fields, and is slow to import."""

from __future__ import annotations

import json
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from .._common.errors import RefusalError, ServiceError
from .._common.masking import MASK, mask
from .._common.network import ignore_netrc
from .documents import DERIVED_VARIABLES, FAILED, FINAL_STATES, VARIABLES, Json, at, compact, state_of
from .sizing import Machine
from .workspace import PROVIDER, Credentials, Workspace

if TYPE_CHECKING:
    from azure.core.pipeline import PipelineResponse

    Reply = PipelineResponse[Any, Any]

_BUSY = re.compile(
    r"\bin (the )?(Updating|Creating|Scaling) (provisioning )?state|already running|another operation"
    r"|\boperation\b[^.]* in progress",
    re.IGNORECASE,
)
# Seconds after each write that Azure was too busy for. They are few, as Azure allows only about 25 writes at a time.
_BUSY_PAUSES = (0.1, 0.5, 5, 30, 90, 180)
_SIGNATURE = re.compile(r"(?<=[?&]sig=)[^&\s\"']+")  # of a link to the storage
_SIZES_WITHOUT_RESERVE = re.compile(r"A100|H100|ND40RS_V2|ND96ASR_V4", re.IGNORECASE)


class OperationFailedError(RefusalError):
    """Azure accepted a change, but did not make it."""


class _Patience:
    """Pauses that grow, within a time limit."""

    def __init__(self, what: str, seconds: float) -> None:
        self._what, self._seconds = what, seconds
        self._deadline, self._pause = time.monotonic() + seconds, 0.05

    def wait(self, retry_after: float = 0) -> None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise RefusalError(
                f"Timed out after {self._seconds:g} s waiting for {self._what}. The operation continues in Azure. "
                "Run again later."
            )
        time.sleep(min(retry_after or self._pause, left))
        self._pause = min(self._pause * 1.4, 15)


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
            policies.RetryPolicy(retry_total=6, retry_status=6, retry_backoff_max=5),  # it obeys Retry-After
            policies.BearerTokenCredentialPolicy(self.credential, f"{self._origin}/.default"),
        ]
        self._client: Any = PipelineClient(self._origin, policies=chain)
        # Read first, so that a later 404 means a missing endpoint and not a misspelt workspace.
        self.location = str(self.call("GET", workspace.id)["location"])

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        return _document(self._send(method, path, body).http_response)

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

    def start_write(self, method: str, path: str, body: Callable[[], Json | None]) -> Reply:
        """Gives the reply for `wait_for`. `body` is called for each attempt, as the resource may have changed."""
        started, pauses = time.monotonic(), list(_BUSY_PAUSES)
        while True:
            try:
                return self._send(method, path, body())
            except ServiceError as error:
                if error.status not in (400, 409) or not _BUSY.search(str(error)):
                    raise
                waited = time.monotonic() - started
                if not pauses or waited >= self.timeout:
                    raise ServiceError(
                        f"Timed out after {min(math.ceil(waited), self.timeout):g} s waiting for another operation on "
                        f"{display_name(path)}. Run again later. {error}",
                        error.status,
                    ) from None
            time.sleep(min(pauses.pop(0), self.timeout - waited))
            for resource in dict.fromkeys([path.partition("/deployments/")[0], path]):
                self.get_when_idle(resource)

    def wait_for(self, operation: Reply, path: str) -> None:
        from azure.core.exceptions import HttpResponseError

        failed = f"The change to {display_name(path)} failed"
        try:
            self._poll(operation, _Patience(f"the change to {display_name(path)}", self.timeout))
            return
        except HttpResponseError as error:
            if (status := _document(error.response)).get("status") in FAILED:
                raise OperationFailedError(f"{failed}: {_error_text(status)}") from None
        except ServiceError as error:
            if error.status in (400, 409):  # this is how the link in `Location` reports a failure
                raise OperationFailedError(f"{failed}. {error}") from None
        # The change goes on although its status cannot be read, so the resource itself must tell how it ends.
        if state_of(resource := self.get_when_idle(path)) in FAILED:
            raise OperationFailedError(self.describe_failure(display_name(path), resource))

    def get_when_idle(self, path: str) -> Json | None:
        patience = _Patience(f"the operation on {display_name(path)}", self.timeout)
        while (resource := self.get(path)) is not None and state_of(resource) not in FINAL_STATES:
            patience.wait()
        return resource

    def describe_failure(self, name: str, resource: Json | None) -> str:
        reason = "Azure gave no cause (it deletes old operations). Read the logs in Azure ML studio."
        try:
            if operation := at(resource, "properties", "properties", "AzureAsyncOperationUri"):
                reason = _error_text(self.call("GET", operation))
        except RefusalError as error:
            if getattr(error, "status", None) != 404:
                reason = f"Its cause could not be read, so read the logs in Azure ML studio. {error}"
        return f"{name} is in the state {state_of(resource)}: {reason}"

    def log_tail(self, path: str, lines: int, live: Json | None, patch: Json | None = None) -> str:
        """A script may print its environment, so the old and the new values of the variables are masked."""
        old, new = (compact(at(document, *VARIABLES) or {}) for document in (live, patch))
        public = {name for names in DERIVED_VARIABLES.values() for name in names}
        variables = {name: value for name, value in {**old, **new}.items() if name not in public}
        secrets = [old[name] for name in variables if old.get(name) not in (None, variables[name])]
        return _SIGNATURE.sub(MASK, mask(self._logs(path, lines), secrets, variables))

    def _logs(self, path: str, lines: int) -> str:
        """Another container downloads the model. If that fails, the server never starts, and has nothing to say."""
        logs, errors = {}, []
        for container in ("InferenceServer", "StorageInitializer"):
            try:
                reply = self.call("POST", f"{path}/getLogs", {"containerType": container, "tail": lines})
                logs[container] = str(reply.get("content") or "")
            except ServiceError as error:
                errors.append(error)
        if not logs:
            raise errors[0]
        server, download = logs.get("InferenceServer", ""), logs.get("StorageInitializer", "")
        if download and (not server.strip() or re.search("error|fail", download, re.IGNORECASE)):
            return f"{server}\nThe log of the model's download:\n{download}".lstrip()
        return server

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

    def _send(self, method: str, path: str, body: Json | None = None) -> Reply:
        from azure.core.exceptions import AzureError, ClientAuthenticationError
        from azure.core.rest import HttpRequest

        # Only the path of a link from Azure is used, so that the token is never sent to another host.
        parts = urlsplit(path)
        version = "" if "api-version=" in parts.query else urlencode({"api-version": self.workspace.api_version})
        url = f"{self._origin}{parts.path}?{'&'.join(filter(None, (parts.query, version)))}"
        try:
            reply: Reply = self._client.send_request(
                HttpRequest(method, url, json=body),
                connection_timeout=20,
                read_timeout=120,
                _return_pipeline_response=True,  # which the poller needs
            )
        except ClientAuthenticationError as error:
            raise RefusalError(
                f"Could not sign in to Azure. Check aml_endpoint_credentials and the workspace's cloud. Cause: {error}"
            ) from None
        except AzureError as error:
            raise ServiceError(
                f"Could not reach {self._origin}. Check the network and the proxy. Cause: {error}"
            ) from None
        status, document = reply.http_response.status_code, _document(reply.http_response)
        if status >= 300:
            request, code = f"{method} {display_name(parts.path)}", at(document.get("error") or document, "code")
            raise ServiceError(f"Azure answered {request} with HTTP {status}: {_error_text(document)}", status, code)
        return reply

    def _poll(self, operation: Reply, patience: _Patience) -> None:
        from azure.core.polling import base_polling as lro

        send = self._send

        class Polling(lro.LROBasePolling[None, Any, Any]):
            """azure-core's poller, which here stays on our host and within our time limit."""

            def request_status(self, status_link: str) -> Reply:
                return send("GET", status_link)

            def _sleep(self, delay: float) -> None:
                patience.wait(delay)

        ways: list[Any] = [
            lro.OperationResourcePolling("azure-asyncoperation"),
            lro.LocationPolling(),
            lro.StatusCheckPolling(),
        ]
        polling = Polling(timeout=0, lro_algorithms=ways)
        polling.initialize(self._client, operation, lambda _reply: None)
        polling.run()


def _document(response: Any) -> Json:
    try:
        return json.loads(response.text() or "null") or {}
    except ValueError:  # not a ServiceError, since a proxy's 404 does not mean that the resource is missing
        host, status = urlsplit(response.request.url).netloc, response.status_code
        raise RefusalError(f"https://{host} did not answer in JSON (HTTP {status}). Check the proxy.") from None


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
