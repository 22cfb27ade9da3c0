"""The stand-in with live callers, on a clock that only a canary's waiting moves. A model's version says how it acts."""

import copy
import functools
import io
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import pydantic
import requests
import urllib3
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import declared, rollout
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.canary import Clock
from ansible_collections.mlfleet.ops.plugins.module_utils._common.failures import Failures

from lab.azure import account
from lab.azure.endpoints import ENDPOINTS, Endpoints
from lab.azure.server import Azure
from lab.azure.store import Store
from lab.web import Request, Response
from tests.unit.aml.support import REGISTERED, Cloud

CRASH = {"code": "ResourceNotReady", "message": "User container has crashed"}
GOOD = ("1", "2", "3")
# These fail a gate, or do not start.
BROKEN = ("crashes", "raises", "wrong")
# These pass it. From half of the traffic up, one fails requests, one is slow, and one answers wrongly.
FRAGILE = ("fragile", "slow", "drifts")
GATE = {"callers": 1, "requests": 1, "request": {"data": [[1, 2, 3]]}, "expect": [14]}
REQUESTS_A_SECOND = 0.5
_ADAPTER = requests.adapters.HTTPAdapter()
_TYPE_ADAPTERS = functools.cache(pydantic.TypeAdapter)


def gated(name, model="1", **settings):
    return {"name": name, **REGISTERED, "model": f"azureml:model:{model}", "gate": GATE, **settings}


class Killed(BaseException):
    """Like a signal, it gives the run no chance to clean up."""


@dataclass(frozen=True)
class Serving:
    """What runs of a deployment. After an update that failed, that is the old one."""

    model: str
    workers: int
    concurrency: int
    instances: int

    @property
    def places(self):
        return 2 * self.concurrency * self.instances


class World(Cloud):
    def __init__(self, folder, monkeypatch):
        (folder / "ca.pem").touch()
        super().__init__(Azure(Endpoints(Store("https://127.0.0.1:1"), None), folder / "ca.pem"), folder)
        self.now = 1_800_000_020
        self.has_callers = True
        self.serving = {}  # by deployment of `shop`
        self.history = []  # the traffic and what serves it, after each write
        self.gate_requests = []  # the deployment of each
        self.before_write = self.after_write = self.while_waiting = lambda: None
        self.fails_operation = lambda resource: False
        self.register("environments", "env")
        for version in (*GOOD, *BROKEN, *FRAGILE):
            self.register("models", "model", version)
        endpoints = self.azure.endpoints
        endpoints.metrics.clock = lambda: self.now
        endpoints.during_operation = self._operate
        # Hundreds of runs fit in seconds without threads, sockets and TLS. The other tests have those.
        monkeypatch.setattr(endpoints, "_in_background", lambda work: work())
        monkeypatch.setattr(requests.Session, "send", lambda _session, request, **_options: self._send(request))
        monkeypatch.setattr(requests.Session, "merge_environment_settings", lambda *_arguments: {})
        monkeypatch.setattr("pydantic.TypeAdapter", _TYPE_ADAPTERS)
        self._arm = self.connect()

    def run(self, *endpoints, check=False, retry=False, wait=True, site="prod/testml"):
        self.azure.writes.clear()
        parsed, refusals = declared.parse_each(copy.deepcopy(list(endpoints)))
        failures = Failures(self.folder / "state", rollout.RETRY_VARIABLE, retry)
        clock = Clock(lambda: self.now, lambda seconds: self.wait(max(seconds, 120)))  # fewer looks at each hold
        return rollout.converge(self._arm, parsed, failures, check, refusals, wait, clock, site)

    def wait(self, seconds):
        metrics = self.azure.endpoints.metrics
        for name, share in self.traffic.items() if self.has_callers else ():
            model = self.serving[name].model if share >= 50 else "1"
            status, latency = 424 if model == "fragile" else 200, 3 if model == "slow" else 0.2
            for start in range(0, round(seconds), 60):
                count = max(1, round(REQUESTS_A_SECOND * min(seconds, 60) * share / 100))
                metrics.add_requests("shop", name, status, latency, count, at=self.now + start)
        self.now += seconds
        self.while_waiting()

    @property
    def traffic(self):
        endpoint = self.azure.endpoints.resources.get(f"{ENDPOINTS}/shop", {"properties": {"traffic": {}}})
        return {name: share for name, share in endpoint["properties"]["traffic"].items() if share}

    @property
    def deployments(self):
        return sorted(key.rpartition("/")[2] for key in self.azure.endpoints.resources if "/shop/deployments/" in key)

    def splits(self):
        """Each state of the traffic so far."""
        states = [traffic for traffic, _serving in self.history if traffic]
        return [state for index, state in enumerate(states) if state not in states[index - 1 : index]]

    def models_that_callers_met(self):
        return {serving[name].model for traffic, serving in self.history for name in traffic}

    def hand_made(self, name="blue", **settings):
        self._start(live := super().hand_made(name, **settings))
        return live

    def deny(self, words, status=403, method=None):
        """Azure refuses each request that has the words in its address."""
        error = account.ServiceError(status, "Denied", "No.").response
        self.azure.intercept = lambda request: (
            error if words in request.target.lower() and method in (None, request.method) else None
        )

    def allow_all(self):
        self.azure.intercept = lambda _request: None

    def move_by_hand(self, shares):
        self.live()["properties"]["traffic"] = dict(shares)

    def scale(self, name, instances):
        """As an autoscaler does."""
        self.live(name)["sku"]["capacity"] = instances
        self.serving[name] = Serving(**{**vars(self.serving[name]), "instances": instances})

    def _operate(self, resource):
        properties = resource["properties"]
        starts = "/shop/deployments/" in resource["id"] and properties["provisioningState"] != "Deleting"
        if self.fails_operation(resource) or (starts and properties["model"].endswith("/crashes")):
            return CRASH
        return self._start(resource) if starts else None

    def _start(self, deployment):
        properties = deployment["properties"]
        self.serving[deployment["name"]] = Serving(
            properties["model"].rpartition("/")[2],
            int(properties["environmentVariables"].get("WORKER_COUNT", 1)),
            properties["requestSettings"]["maxConcurrentRequestsPerInstance"],
            deployment.get("sku", {}).get("capacity", 1),
        )

    def _score(self, name):
        self.gate_requests.append(name)
        model = self.serving[name].model
        wrong = model == "wrong" or (model == "drifts" and self.traffic.get(name, 0) >= 50)
        return Response(424) if model == "raises" else Response.json([15] if wrong else [14])

    def _send(self, prepared):
        assert prepared.url.startswith(self.azure.origin)
        headers = {name.lower(): value for name, value in prepared.headers.items()}
        body, url = prepared.body or b"", urlsplit(prepared.url)
        request = Request(prepared.method, f"{url.path}?{url.query}", headers, getattr(body, "encode", lambda: body)())
        if url.path.startswith("/scoring/"):
            answer = self._score(headers["azureml-model-deployment"])
        elif prepared.method in ("PUT", "PATCH", "DELETE"):
            answer = self.before_write() or self.azure.handle(request)
            self.history.append((self.traffic, dict(self.serving)))
            self.after_write()
        else:
            answer = self.azure.handle(request)
        raw = urllib3.HTTPResponse(io.BytesIO(answer.body), answer.headers, answer.status, preload_content=False)
        return _ADAPTER.build_response(prepared, raw)

    def state(self):
        return json.dumps([self.azure.endpoints.resources, self.azure.monitor.resources], sort_keys=True)
