"""Kubernetes objects as plain JSON, and the marks that identify ours."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

Manifest = dict[str, Any]

HPA = "HorizontalPodAutoscaler"
FIELD_MANAGER = "mlfleet.ops"
OUR_LABEL = {"mlfleet.ops/role": "gpu_monitoring"}

API_VERSIONS = {
    "Namespace": "v1",
    "Node": "v1",
    "Pod": "v1",
    "ServiceAccount": "v1",
    "ConfigMap": "v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    HPA: "autoscaling/v2",
    "PodMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "APIService": "apiregistration.k8s.io/v1",
}


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Manifest) -> Key:
        return cls(manifest["kind"], manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])

    @property
    def path(self) -> str:
        version, within = API_VERSIONS[self.kind], self.namespace and f"namespaces/{self.namespace}"
        parts = ("apis" if "/" in version else "api", version, within, f"{self.kind.lower()}s", self.name)
        return "/" + "/".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def make(kind: str, name: str, namespace: str = "", labels: Mapping[str, str] | None = None, **body: Any) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(labels or {})}
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, **body}


def as_ours(manifest: Manifest) -> Manifest:
    labels = {**manifest["metadata"].get("labels", {}), **OUR_LABEL}
    return {**manifest, "metadata": {**manifest["metadata"], "labels": labels}}


def is_ours(live: Manifest) -> bool:
    """The label alone is not enough, since someone may have copied one of our objects to make their own."""
    metadata = live["metadata"]
    written_by_us = any(entry["manager"] == FIELD_MANAGER for entry in metadata.get("managedFields", ()))
    return written_by_us and OUR_LABEL.items() <= metadata.get("labels", {}).items()


def as_yaml(document: Mapping[str, Any]) -> str:
    """Writes multi-line strings as blocks, so that a diff shows the line that changed."""
    import yaml

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.Node:
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)

    dumper: Any = type("Dumper", (yaml.SafeDumper,), {})
    dumper.add_representer(str, text)
    return str(yaml.dump(document, Dumper=dumper, width=10_000, allow_unicode=True))


def require_name(setting: str, value: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", value):
        raise ValueError(
            f"{setting} names {value!r}, but a Kubernetes name has only a-z, 0-9, '-' and '.'. Correct it."
        )


def _requirements(selector: Mapping[str, Any]) -> list[tuple[str, str, list[str]]]:
    exact = [(key, "In", [value]) for key, value in selector.get("matchLabels", {}).items()]
    others = selector.get("matchExpressions", ())
    return exact + [(item["key"], item["operator"], item.get("values", [])) for item in others]


def selector_text(selector: Mapping[str, Any]) -> str:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    return ",".join(forms[operator].format(key, ",".join(values)) for key, operator, values in _requirements(selector))


def selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    return all(
        (key in labels if "Exist" in operator else labels.get(key) in values) == (operator in ("In", "Exists"))
        for key, operator, values in _requirements(selector)
    )
