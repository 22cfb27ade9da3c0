"""The options that plugins/doc_fragments/gpu_cluster.py and the module gpu_verify document."""

from __future__ import annotations

from typing import Any

CLUSTER: dict[str, dict[str, Any]] = {
    "kubeconfig": {"type": "path", "required": True},
    "context": {"type": "str"},
    "namespace": {"type": "str", "default": "gpu-monitoring"},
    "sources": {"type": "list", "elements": "str", "default": []},
    "autoscalers": {"type": "list", "elements": "dict", "default": []},
}
PROMETHEUS: dict[str, dict[str, Any]] = {
    "url": {"type": "str", "required": True},
    "token": {"type": "str", "no_log": True},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "ca_file": {"type": "path"},
}
