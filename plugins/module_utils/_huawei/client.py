"""Calls to Huawei Cloud through its official SDK, with the SDK's surprises taken out.

The scaler's daemon links to this file, so it imports nothing from the collection.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_CONNECT_AND_READ_SECONDS = (5, 20)


class CloudError(Exception):
    """A call failed. Unless it was `refused`, a write may have landed all the same."""

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @property
    def refused(self) -> bool:
        """The service understood the request and said no, so repeating it will not help."""
        return self.status is not None and 400 <= self.status < 500 and self.status not in (408, 429)

    @property
    def no_such_group(self) -> bool:
        return self.code == "AS.2007"

    @property
    def group_is_busy(self) -> bool:
        return self.code in ("AS.0003", "AS.2033")


@dataclass(frozen=True)
class Access:
    ak: str = field(repr=False)
    sk: str = field(repr=False)
    project: str
    proxy_url: str | None = field(default=None, repr=False)
    ca_file: str | None = None

    def __post_init__(self) -> None:
        # Given blank keys, the SDK asks the instance metadata address for others.
        for name in ("ak", "sk", "project"):
            if not getattr(self, name).strip():
                raise ValueError(f"{name} is blank")


@contextmanager
def importing_sdk() -> Iterator[None]:
    """Importing the SDK writes a tracking ID under $HOME, if there is one."""
    home = os.environ.pop("HOME", None)
    try:
        yield
    finally:
        if home is not None:
            os.environ["HOME"] = home


class Service:
    """One service's SDK client, which answers with plain JSON or raises CloudError."""

    def __init__(self, client_class: Any, endpoint: str, access: Access) -> None:
        from huaweicloudsdkcore.auth.credentials import BasicCredentials
        from huaweicloudsdkcore.http.http_config import HttpConfig

        # The SDK's own user agent describes the host.
        config = HttpConfig(timeout=_CONNECT_AND_READ_SECONDS, ssl_ca_cert=access.ca_file, user_agent="mlfleet.ops")
        self._client = (
            client_class.new_builder()
            .with_credentials(BasicCredentials(access.ak, access.sk, access.project))
            .with_http_config(config)
            .with_endpoints([endpoint])
            .build()
        )
        self._endpoint = endpoint
        self._secrets = [secret for secret in (access.ak, access.sk, access.proxy_url) if secret]

        # The SDK has no setting for either: a .netrc entry would replace the signature,
        # and its own proxy support garbles passwords.
        session = self._client.get_http_client()._session
        session.trust_env = False
        if access.proxy_url:
            session.proxies = {"http": access.proxy_url, "https": access.proxy_url}
        # We read the JSON itself. Building the SDK's models from it would fail a whole list for one odd row.
        build_model = self._client._deserialize
        self._client._deserialize = lambda _body, model: build_model({}, model)
        logging.getLogger(f"HuaweiCloud-SDK-{client_class.__name__}").handlers = [logging.NullHandler()]

    def call(self, operation: str, request: Any) -> dict[str, Any]:
        from huaweicloudsdkcore.exceptions.exceptions import SdkException, ServiceResponseException

        try:
            response = getattr(self._client, operation)(request)
        except ServiceResponseException as error:
            detail = f"HTTP {error.status_code} {error.error_code}: {error.error_msg}"
            # Where the answer has no code, the SDK puts the status there, as a string.
            code = None if error.error_code == str(error.status_code) else str(error.error_code)
            raise self._error(operation, detail, error.status_code, code) from None
        except SdkException as error:
            raise self._error(operation, str(error.error_msg)) from None
        except (OSError, ValueError, TypeError) as error:
            # The SDK lets through the errors of requests, and its own on a body of the wrong shape.
            raise self._error(operation, f"{type(error).__name__}: {error}") from None

        if response.status_code in (201, 204) and not response.raw_content:
            return {}
        # A proxy's login page or a redirect reaches here as a success with every field empty.
        try:
            answer = json.loads(response.raw_content or b"")
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or response.status_code >= 300:
            raise self._error(operation, f"HTTP {response.status_code} without the service's JSON; check any proxy")
        return answer

    def _error(self, operation: str, detail: str, status: int | None = None, code: str | None = None) -> CloudError:
        # The gateway quotes the access key that it refuses.
        for secret in self._secrets:
            detail = detail.replace(secret, "********")
        return CloudError(f"{operation} at {self._endpoint}: {' '.join(detail.split())[:400]}", status, code)
