"""The API server, by exact group, version and kind. Discovery is slow, and any broken API can crash it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._common.errors import RefusalError
from .objects import API_VERSIONS, FIELD_MANAGER, Key, Manifest

_CONNECT_AND_READ_SECONDS = (10, 60)


class KubeError(RefusalError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    def __init__(self, kubeconfig: str, context: str | None = None) -> None:
        import yaml
        from kubernetes import config, dynamic

        try:
            client = config.new_client_from_config(kubeconfig, context or None, persist_config=False)
        except config.ConfigException as error:
            raise RefusalError(f"gpu_monitoring_kubeconfig is {kubeconfig}, which cannot be used: {error}") from None
        except (yaml.YAMLError, TypeError, ValueError):  # their messages would quote the file, which holds a key
            raise RefusalError(
                f"gpu_monitoring_kubeconfig is {kubeconfig}, which is damaged or no kubeconfig"
            ) from None
        self._server = client.configuration.host
        self._client = dynamic.DynamicClient(client, discoverer=lambda *_arguments: None)

    def get(self, key: Key) -> Manifest | None:
        return self.get_path(key.path)

    def get_path(self, path: str, labels: str | None = None) -> Manifest | None:
        try:
            return self.request("GET", path, label_selector=labels)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def find(self, kind: str, namespace: str = "", labels: str | None = None) -> list[Manifest]:
        items = self.request("GET", Key(kind, namespace, "").path, label_selector=labels)["items"]
        return [{"apiVersion": API_VERSIONS[kind], "kind": kind, **item} for item in items]

    def serves(self, kind: str) -> bool:
        listing = self.get_path(f"/apis/{API_VERSIONS[kind]}") or {}
        return any(resource["kind"] == kind for resource in listing.get("resources", ()))

    def apply(self, manifest: Manifest, dry_run: bool = False) -> Manifest:
        return self.request(
            "PATCH",
            Key.of(manifest).path,
            manifest,
            content_type="application/apply-patch+yaml",
            field_manager=FIELD_MANAGER,
            force_conflicts="true",  # a hand edit makes its author a co-owner, and is to be undone
            dry_run="All" if dry_run else None,
        )

    def delete(self, live: Manifest) -> None:
        self.request("DELETE", Key.of(live).path, {"preconditions": {"uid": live["metadata"]["uid"]}})

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None, **options: Any) -> Manifest:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        try:
            response = self._client.request(
                method, path, body, serialize=False, _request_timeout=_CONNECT_AND_READ_SECONDS, **options
            )
            answer: Manifest = json.loads(response.data)
        except ApiException as error:
            raise KubeError(f"{method} {path}: {_message(error)}", error.status) from None
        except (HTTPError, ValueError) as error:
            raise RefusalError(f"The cluster at {self._server} gives no usable answer: {error}") from None
        return answer


def _message(error: Any) -> str:
    """The exception's own text has headers and a traceback."""
    try:
        return str(json.loads(error.body)["message"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {error.status} {error.reason}"
