"""The online endpoints and deployments of the workspace, with their long operations."""

from __future__ import annotations

import copy
import random
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from lab.web import Request, Response

from . import rules
from .account import ENDPOINTS as ENDPOINTS
from .account import REGION, Json, ServiceError, invalid, not_found
from .front_end import Answer, FrontEnd
from .instances import Instances
from .metrics import Metrics
from .store import Store

_PAGE = 2


@dataclass
class Endpoints:
    store: Store
    folder: Path | None  # where servers run; without one, no server is started
    quota_cores: int = 100
    managed_network: bool = False  # whether the workspace has one
    metrics: Metrics = field(default_factory=Metrics)
    lock: threading.RLock = field(default_factory=threading.RLock)
    resources: dict[str, Json] = field(default_factory=dict)  # by ID
    operations: dict[str, Json] = field(default_factory=dict)
    running: dict[str, tuple[Instances, FrontEnd]] = field(default_factory=dict)
    logs: dict[str, Callable[[], str]] = field(default_factory=dict)
    download_logs: dict[str, str] = field(default_factory=dict)  # of the container that fetches the model
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    # Called in each operation, without the lock. Tests make it slow, or have it return an error.
    during_operation: Callable[[Json], Json | None] = lambda resource: None
    _started: list[Instances] = field(default_factory=list)
    _threads: list[threading.Thread] = field(default_factory=list)
    _closed: threading.Event = field(default_factory=threading.Event)

    def answer(self, method: str, path: str, query: dict[str, str], body: Json) -> Response:
        parent, _slash, last = path.rpartition("/")
        if method == "GET" and last in ("onlineEndpoints", "deployments"):
            return self._list(path, int(query.get("$skip", 0)))
        if method == "POST":
            return Response.json(self._act(parent, last, body))
        if method == "GET":
            return Response.json(self._existing(path))
        if path in self.resources and self.resources[path]["properties"]["provisioningState"].endswith("ing"):
            raise ServiceError(409, "Conflict", "Already running an operation on this resource.")
        if method == "DELETE":
            return self._delete(path)
        rules.check_tags(body)
        if method == "PATCH":
            return self._patch(path, body)
        rules.check_name(last)
        rules.check_properties(self.resources.get(path), body)
        return self._put_endpoint(path, body) if parent == ENDPOINTS else self._put_deployment(path, body)

    def operation(self, path: str) -> Response:
        """Its status, or for the link in `Location`, its result."""
        operation = self.operations.get(path.replace("/mfeOperationResults/", "/mfeOperationsStatus/"))
        if operation is None:
            raise not_found(path)
        if "/mfeOperationsStatus/" in path:
            return Response.json(operation)
        if operation["status"] == "Failed":
            return Response.json({"error": operation["error"]}, 400)
        return Response(204 if operation["status"] == "Succeeded" else 202)

    def score(self, name: str, request: Request, tokens: dict[str, str]) -> Response:
        with self.lock:
            properties = self._existing(f"{ENDPOINTS}/{name}")["properties"]
            if properties["publicNetworkAccess"] == "Disabled":
                return Response(403)
            accepted = {"Key": self.key, "AMLToken": self.key[::-1], **tokens}[properties["authMode"]]
            if request.headers.get("authorization") != f"Bearer {accepted}":
                return Response(401)
            weighted = [name for name, share in properties["traffic"].items() for _percent in range(share)]
            chosen = request.headers.get("azureml-model-deployment") or random.choice(weighted or [""])
            running = self.running.get(f"{ENDPOINTS}/{name}/deployments/{chosen}")
        return running[1].score(request) if running else Response(404)

    def close(self) -> None:
        self._closed.set()
        while True:  # stopping a server also ends the operation that waits for it
            finished = not any(thread.is_alive() for thread in self._threads)
            for instances in self._started:
                instances.stop()
            if finished:
                return
            time.sleep(0.02)

    def _existing(self, path: str) -> Json:
        if path not in self.resources:
            raise not_found(path)
        return self.resources[path]

    def _below(self, path: str) -> list[Json]:
        return [resource for key, resource in self.resources.items() if key.rpartition("/")[0] == path]

    def _list(self, path: str, skip: int) -> Response:
        if path != ENDPOINTS:
            self._existing(path.rpartition("/")[0])
        found, end = self._below(path), skip + _PAGE
        link = f"{self.store.origin}{path}?api-version=2025-09-01&$skip={end}" if end < len(found) else None
        return Response.json({"value": found[skip:end], "nextLink": link})

    def _act(self, path: str, verb: str, body: Json) -> Json:
        self._existing(path)
        if verb == "getLogs":
            download = body.get("containerType") == "StorageInitializer"
            log = self.download_logs.get(path, "") if download else self.logs.get(path, str)()
            return {"content": "\n".join(log.splitlines()[-body["tail"] :])}
        return {"listKeys": {"primaryKey": self.key}, "token": {"accessToken": self.key[::-1]}}[verb]

    def _patch(self, path: str, body: Json) -> Response:
        """Tags restart nothing. The answer has only `Location` to poll."""
        if body.keys() - {"tags", "sku"}:
            raise invalid("Body", "Only tags and sku can be patched.")
        old = self._existing(path)
        resource: Json = copy.deepcopy(old) | {"tags": body.get("tags", old.get("tags", {}))}
        scaled = "sku" in old and "sku" in body and body["sku"]["capacity"] != old["sku"]["capacity"]
        if scaled:
            resource["sku"]["capacity"] = body["sku"]["capacity"]
            self._check_quota(path, resource)
        starts = scaled or ("/deployments/" in path and old["properties"]["provisioningState"] == "Failed")
        begun = self._begin(path, resource, lambda: self._deploy(path, resource) if starts else None)
        return Response(202, b"null", {"Location": begun.headers["Location"]})

    def _put_endpoint(self, path: str, body: Json) -> Response:
        defaults: Json = {"traffic": {}, "mirrorTraffic": {}, "publicNetworkAccess": "Enabled"}
        properties = defaults | body["properties"]
        deployments = {deployment["name"] for deployment in self._below(f"{path}/deployments")}
        rules.check_traffic(properties, deployments)
        rules.check_auth_mode(properties)
        properties["properties"] = {**properties.get("properties", {}), "azureml.onlineendpointid": path.lower()}
        properties["traffic"] = dict.fromkeys(deployments, 0) | properties["traffic"]
        properties["scoringUri"] = f"{self.store.origin}/scoring/{path.rpartition('/')[2]}/score"
        identity = {**body["identity"], "principalId": secrets.token_hex(4)}
        kind = "K8S" if properties.get("compute") else "Managed"
        return self._begin(path, {**body, "kind": kind, "identity": identity, "properties": properties}, lambda: None)

    def _put_deployment(self, path: str, body: Json) -> Response:
        endpoint = self._existing(path.rpartition("/deployments/")[0])
        if (state := endpoint["properties"]["provisioningState"]) != "Succeeded":
            cause = f"because it is in {state} provisioning state"
            raise invalid("", f"Cannot create a deployment in endpoint {endpoint['name']} {cause}.")
        rules.check_egress(self.resources.get(path), body, self.managed_network)
        deployment = rules.complete_deployment(rules.with_default_scaling(body))
        if path in self.resources:  # a new size is silently ignored
            deployment["properties"]["instanceType"] = self.resources[path]["properties"]["instanceType"]
        rules.check_deployment(deployment, set(self.store.assets))
        self._check_quota(path, deployment)
        return self._begin(path, deployment, lambda: self._deploy(path, deployment))

    def _check_quota(self, path: str, deployment: Json) -> None:
        others = [other for key, other in self.resources.items() if "/deployments/" in key and key != path]
        rules.check_quota(deployment, self.resources.get(path), others, self.quota_cores)

    def _delete(self, path: str) -> Response:
        endpoint, _deployments, name = path.partition("/deployments/")
        weights = self._existing(endpoint)["properties"]
        if weights["traffic"].get(name) or weights["mirrorTraffic"].get(name):
            raise invalid("", "Can't delete deployment with non-zero traffic weight.")

        def remove() -> None:
            with self.lock:
                keys = [key for key in self.resources if f"{key}/".startswith(f"{path}/")]
            for key in keys:
                self._replace(key, None)
            with self.lock:
                weights["traffic"].pop(name, None)
                for key in keys:
                    self.resources.pop(key, None)

        return Response(202, b"null", self._begin(path, self._existing(path), remove, "Deleting").headers)

    def _begin(self, path: str, resource: Json, work: Callable[[], Json | None], state: str = "") -> Response:
        operation_id = f"{REGION}/mfeOperationsStatus/{secrets.token_hex(8)}"
        link = f"{self.store.origin}{operation_id}?api-version=2025-09-01"
        operation: Json = {"id": operation_id, "status": "Updating"}
        self.operations[operation_id] = operation
        properties = resource["properties"]
        properties["provisioningState"] = state or ("Updating" if path in self.resources else "Creating")
        properties["properties"] = {**properties.get("properties", {}), "AzureAsyncOperationUri": link}
        now = datetime.fromtimestamp(self.metrics.clock(), timezone.utc).isoformat()
        resource |= {
            "id": path,
            "name": path.rpartition("/")[2],
            "systemData": {"createdAt": now, "lastModifiedAt": now},
        }
        self.resources[path] = resource

        def finish() -> None:
            error = self.during_operation(resource) or work()
            with self.lock:
                properties["provisioningState"] = "Failed" if error else "Succeeded"
                operation.update({"status": "Failed", "error": error} if error else {"status": "Succeeded"})

        links = {"Azure-AsyncOperation": link, "Location": link.replace("mfeOperationsStatus", "mfeOperationResults")}
        response = Response(201, Response.json(resource).body, links)
        self._in_background(finish)
        return response

    def _in_background(self, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _deploy(self, path: str, deployment: Json) -> Json | None:
        if self.folder is None or "codeConfiguration" not in deployment["properties"]:
            return None
        if uri := self.store.missing_files(deployment["properties"].get("model")):
            self.download_logs[path] = f"Failed to download the model: {uri} has no files."
            return {"code": "ResourceNotReady", "message": "The user container's initialization has failed."}
        if "sku" not in deployment:  # autoscaled by Kubernetes
            deployment = {**deployment, "sku": {"capacity": deployment["properties"]["scaleSettings"]["minInstances"]}}
        instances = Instances.under(self.folder)
        self._started.append(instances)
        self.logs[path] = lambda: instances.log
        if not instances.start(deployment, self.store):
            instances.stop()
            return {"code": "ResourceNotReady", "message": "User container has crashed or terminated."}
        endpoint, _deployments, name = path.removeprefix(f"{ENDPOINTS}/").split("/")
        size = rules.size_of(deployment)  # Azure Monitor has no metrics of a Kubernetes deployment

        def record(answer: Answer) -> None:
            if size:
                self.metrics.add_requests(
                    endpoint, name, answer.status, answer.seconds, model_status=answer.model_status
                )

        self._replace(path, (instances, FrontEnd(deployment, instances.ports, record)))
        if size:
            self._in_background(lambda: self._sample_usage(path, instances, *size[:2]))
        return None

    def _replace(self, path: str, new: tuple[Instances, FrontEnd] | None) -> None:
        """The old servers finish their requests first."""
        with self.lock:
            old = self.running.get(path)
            if new:
                self.running[path] = new
            else:
                self.running.pop(path, None)
        if old:
            old[1].hand_over(new[1] if new else None)
            old[0].stop()

    def _sample_usage(self, path: str, instances: Instances, cores: int, gib: int) -> None:
        """A sample ends with its minute, so that it holds no work of the next."""
        metrics = self.metrics
        since, before = metrics.clock(), instances.usage()
        while not self._closed.wait(metrics.minute - since % metrics.minute):
            now, usage = metrics.clock(), instances.usage()
            if self.running.get(path, (None,))[0] is not instances:
                return
            for index, (old, new) in enumerate(zip(before, usage) if now > since else ()):
                cpu = 100 * (new.cpu_seconds - old.cpu_seconds) / ((now - since) * cores)
                metrics.add_usage(
                    path, f"{instances.folder.name}-{index}", cpu, 100 * new.memory_bytes / gib / 2**30, since
                )
            since, before = now, usage
