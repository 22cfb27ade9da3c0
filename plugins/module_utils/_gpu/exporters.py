"""Finds the cluster's own GPU exporter, or builds the manifests of ours."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from . import objects
from .catalog import DCGM, TKE, Source
from .objects import Manifest
from .settings import Exporter

DEFAULT_IMAGES = {
    "tke": "ccr.ccs.tencentyun.com/tkeimages/elastic-gpu-exporter:v1.0.8",
    "dcgm": "nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless",
}
_NAMES = {"tke": "elastic-gpu-exporter", "dcgm": "dcgm-exporter"}
_TKE_ADD_ONS = ("elastic-gpu-exporter", "nvidia-gpu-exporter")

# A node with any one of these labels has a GPU.
_GPU_NODE_LABELS = {
    "tke": {"qgpu-device-enable": "enable", "nvidia-device-enable": "enable"},
    "dcgm": {"nvidia.com/gpu.present": "true", "feature.node.kubernetes.io/pci-10de.present": "true"},
}
_TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
_NODE_NAME = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}


def among(daemon_sets: Sequence[Manifest], source: Source) -> list[Manifest]:
    """The source's exporters, ours included."""

    def is_exporter(daemon_set: Manifest) -> bool:
        key = objects.Key.of(daemon_set)
        if source is TKE and key.namespace == "kube-system" and key.name in _TKE_ADD_ONS:
            return True
        images = (container["image"] for container in daemon_set["spec"]["template"]["spec"]["containers"])
        return any(_NAMES[source.name] in text for text in (key.name, *images))

    return list(filter(is_exporter, daemon_sets)) if source.has_exporter else []


def should_install(source: Source, exporter: Exporter, daemon_sets: Sequence[Manifest]) -> bool:
    if not source.has_exporter or exporter.install is not None:
        return source.has_exporter and bool(exporter.install)
    found = among(daemon_sets, source)
    foreign = [item for item in found if not objects.is_ours(item)]
    # Ours is deleted once another exporter is scheduled. On TKE, that one cannot become ready while ours has the port.
    replaced = any(item["status"].get("desiredNumberScheduled") for item in foreign)
    return not foreign or (len(foreign) < len(found) and not replaced)


def port_of(daemon_set: Manifest, source: Source) -> int:
    for container in daemon_set["spec"]["template"]["spec"]["containers"]:
        for variable in container.get("env", ()):
            port = re.search(r"\d+$", variable.get("value", ""))
            if port and variable["name"] in ("PORT", "DCGM_EXPORTER_LISTEN"):
                return int(port[0])
    return source.port


def manifests(source: Source, namespace: str, exporter: Exporter) -> list[Manifest]:
    """The DaemonSet comes last."""
    return _dcgm(namespace, exporter) if source is DCGM else _tke(namespace, exporter)


def _tke(namespace: str, exporter: Exporter) -> list[Manifest]:
    name, role = _NAMES["tke"], "gpu-monitoring-elastic-gpu-exporter"
    container = {
        "args": ["--node=$(NODE_NAME)"],
        "env": [_NODE_NAME, {"name": "PORT", "value": str(TKE.port)}],
        "volumeMounts": [{"name": "sys", "mountPath": "/host/sys", "readOnly": True}],
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
    }
    pod = {
        "serviceAccountName": name,
        # The exporter maps the host's GPU processes to pods.
        **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC"), True),
        "volumes": [{"name": "sys", "hostPath": {"path": "/sys", "type": "Directory"}}],
    }
    may_read = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "watch"]}
    return [
        objects.make("ServiceAccount", name, namespace),
        objects.make("ClusterRole", role, rules=[may_read]),
        objects.make(
            "ClusterRoleBinding",
            role,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        ),
        _daemon_set(TKE, namespace, exporter, container, pod),
    ]


def _dcgm(namespace: str, exporter: Exporter) -> list[Manifest]:
    fields, kubelet = "dcgm-exporter-fields", "/var/lib/kubelet/pod-resources"
    variables = {
        "DCGM_EXPORTER_KUBERNETES": "true",  # adds the pod label to the series
        "DCGM_EXPORTER_LISTEN": f":{DCGM.port}",
        "DCGM_EXPORTER_COLLECTORS": "/etc/gpu-monitoring/fields.csv",
        "NVIDIA_MIG_MONITOR_DEVICES": "all",
    }
    health = {"httpGet": {"path": "/health", "port": DCGM.port}, "initialDelaySeconds": 45}
    container = {
        "env": [_NODE_NAME, *({"name": name, "value": value} for name, value in variables.items())],
        "livenessProbe": health,
        "readinessProbe": health,
        "volumeMounts": [
            {"name": "pod-resources", "mountPath": kubelet, "readOnly": True},
            {"name": "fields", "mountPath": "/etc/gpu-monitoring", "readOnly": True},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
    }
    pod = {
        "automountServiceAccountToken": False,
        "volumes": [
            {"name": "pod-resources", "hostPath": {"path": kubelet}},
            {"name": "fields", "configMap": {"name": fields}},
        ],
    }
    table = "".join(f"{name}, gauge, {name}\n" for name in DCGM.series)
    return [
        objects.make("ConfigMap", fields, namespace, data={"fields.csv": table}),
        _daemon_set(DCGM, namespace, exporter, container, pod),
    ]


def _daemon_set(source: Source, namespace: str, exporter: Exporter, container: Manifest, pod: Manifest) -> Manifest:
    name = _NAMES[source.name]
    labels = {"app.kubernetes.io/name": name}
    spec: dict[str, Any] = {
        **pod,
        "tolerations": _TOLERATIONS if exporter.tolerations is None else exporter.tolerations,
        "containers": [
            {
                "name": "exporter",
                "image": exporter.image or DEFAULT_IMAGES[source.name],
                "ports": [{"name": "metrics", "containerPort": source.port}],
                "securityContext": {"runAsUser": 0, "capabilities": {"add": ["SYS_ADMIN"]}},
                **container,
            }
        ],
    }
    if exporter.node_selector is None:
        terms = [
            {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
            for key, value in _GPU_NODE_LABELS[source.name].items()
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    else:
        spec["nodeSelector"] = exporter.node_selector
    if exporter.image_pull_secrets:
        spec["imagePullSecrets"] = [{"name": secret} for secret in exporter.image_pull_secrets]
    if exporter.runtime_class:
        spec["runtimeClassName"] = exporter.runtime_class
    template = {"metadata": {"labels": labels}, "spec": spec}
    return objects.make(
        "DaemonSet", name, namespace, labels, spec={"selector": {"matchLabels": labels}, "template": template}
    )
