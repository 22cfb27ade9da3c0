"""Sign-in, Resource Manager, blob storage and scoring on one loopback port, over TLS."""

from __future__ import annotations

import json
import signal
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import trustme

from lab.web import Request, Response, serve
from lab.workspace import Workspace

from . import account
from .account import ENDPOINTS, REGION, WORKSPACE, Json, ServiceError
from .endpoints import Endpoints
from .monitor import INSIGHTS, Monitor
from .store import BLOBS, STORAGE_SUFFIX, Store


def token_for(audience: str) -> str:
    return f"lab-token-for-{audience.rstrip('/')}"


def action_of(method: str, path: str) -> str:
    """Resource Manager's rule: the last provider, the path's types without their names, and the verb."""
    provider, *steps = path.lower().rpartition("/providers/")[2].split("/")
    return "/".join([provider, *steps[::2], {"GET": "read", "DELETE": "delete", "POST": "action"}.get(method, "write")])


@dataclass
class Azure:
    endpoints: Endpoints
    ca_file: Path
    writes: list[str] = field(default_factory=list)  # each PUT, PATCH and DELETE that was tried
    # Tests set this to replace the service's answer, or to raise a ServiceError.
    intercept: Callable[[Request], Response | None] = lambda request: None
    allowed_actions: set[str] | None = None  # those of the principal's role, in lower case; None allows all
    monitor: Monitor = field(init=False)

    def __post_init__(self) -> None:
        self.monitor = Monitor(self.endpoints)

    @property
    def origin(self) -> str:
        return self.endpoints.store.origin

    @property
    def workspace(self) -> Json:
        """The value for `aml_endpoint_workspace`."""
        cloud = {"resource_manager": self.origin, "login": self.origin, "storage_suffix": STORAGE_SUFFIX}
        return {
            "subscription_id": account.SUBSCRIPTION,
            "resource_group": account.RESOURCE_GROUP,
            "name": account.NAME,
            "custom_cloud": {**cloud, "scoring_audience": account.SCORING_AUDIENCE},
            "ca_file": str(self.ca_file),
        }

    def handle(self, request: Request) -> Response:
        target = urlsplit(request.target)
        path, query = unquote(target.path), dict(parse_qsl(target.query))
        if request.method in ("PUT", "PATCH", "DELETE"):
            self.writes.append(f"{request.method} {path.removeprefix(WORKSPACE)}")
        try:
            if answer := self.intercept(request):
                return answer
            if path.startswith("/scoring/"):
                tokens = {"AADToken": token_for(account.SCORING_AUDIENCE)}
                return self.endpoints.score(path.split("/")[2], request, tokens)
            with self.endpoints.lock:
                if path.startswith("/subscriptions/"):
                    return self._manage(request, path, query)
                if path.startswith(BLOBS):
                    return self.endpoints.store.blob(request, path, query)
                return Response.json(self._observations()) if path == "/lab" else self._sign_in(request, path)
        except ServiceError as error:
            return error.response

    def _observations(self) -> Json:
        running = {path.removeprefix(f"{ENDPOINTS}/"): parts for path, parts in self.endpoints.running.items()}
        return {
            "writes": self.writes,
            "workers": {name: instances.worker_counts() for name, (instances, _) in running.items()},
            "arrived": {name: front_end.in_progress + front_end.refused for name, (_, front_end) in running.items()},
        }

    def _sign_in(self, request: Request, path: str) -> Response:
        tenant = f"{self.origin}/{account.TENANT}"
        if path.endswith("/openid-configuration"):
            links = {"authorization_endpoint": "oauth2/v2.0/authorize", "token_endpoint": "oauth2/v2.0/token"}
            return Response.json({key: f"{tenant}/{link}" for key, link in {**links, "issuer": "v2.0"}.items()})
        form = dict(parse_qsl(request.body.decode()))
        if (form.get("client_id"), form.get("client_secret")) != (account.CLIENT, account.SECRET):
            problem = "AADSTS7000215: Invalid client secret provided."
            return Response.json({"error": "invalid_client", "error_description": problem}, 401)
        token = token_for(form["scope"].removesuffix("/.default"))
        return Response.json({"token_type": "Bearer", "expires_in": 3599, "access_token": token})

    def _manage(self, request: Request, path: str, query: dict[str, str]) -> Response:
        if request.headers.get("authorization") != f"Bearer {token_for(self.origin)}":
            raise ServiceError(401, "InvalidAuthenticationTokenAudience", "The token is for another audience.")
        if "api-version" not in query:
            raise ServiceError(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
        if self.allowed_actions is not None and (action := action_of(request.method, path)) not in self.allowed_actions:
            raise ServiceError(403, "AuthorizationFailed", f"The client may not perform the action '{action}'.")
        body = json.loads(request.body or b"{}")
        if INSIGHTS in path.lower():
            return self.monitor.answer(request.method, path, query, body)
        if path == WORKSPACE:
            return Response.json({"id": path, "name": account.NAME, "location": account.LOCATION, "properties": {}})
        if path == f"{REGION}/vmSizes":
            keys = ("name", "vCPUs", "memoryGB", "gpus")
            return Response.json({"value": [dict(zip(keys, (name, *size))) for name, size in account.SIZES.items()]})
        if path.startswith(f"{REGION}/mfeOperation"):
            return self.endpoints.operation(path)
        if path.startswith(ENDPOINTS):
            return self.endpoints.answer(request.method, path, query, body)
        return Response.json(self.endpoints.store.answer(request.method, path.removeprefix(WORKSPACE), query, body))


@contextmanager
def running(folder: Path, servers: bool = True) -> Iterator[Azure]:
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    azure = Azure(Endpoints(Store(), folder if servers else None), folder / "azure-ca.pem")
    authority.cert_pem.write_to_path(str(azure.ca_file))
    with closing(azure.endpoints), serve(azure.handle, tls=tls) as port:
        azure.endpoints.store.origin = f"https://127.0.0.1:{port}"
        yield azure


def main() -> None:
    workspace, stopped = Workspace.current(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_arguments: stopped.set())
    with running(workspace.path) as azure:
        workspace.record(aml_workspace=azure.workspace)
        stopped.wait()


if __name__ == "__main__":
    main()
