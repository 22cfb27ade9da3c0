"""The options that plugins/doc_fragments/gpu_cluster.py documents."""

from __future__ import annotations

from typing import Any

CLUSTER: dict[str, dict[str, Any]] = {
    "kubeconfig": {"type": "path", "required": True},
    "context": {"type": "str"},
    "namespace": {"type": "str", "default": "gpu-monitoring"},
    "sources": {"type": "list", "elements": "str", "default": []},
    "autoscalers": {"type": "list", "elements": "dict", "default": []},
}
