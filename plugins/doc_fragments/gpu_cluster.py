from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements: [kubernetes, pydantic]
options:
  kubeconfig:
    description: The path of the cluster's kubeconfig. No other source of credentials is tried.
    type: path
    required: true
  context:
    description: The kubeconfig context to use. The default is the file's current context.
    type: str
  namespace:
    description: The namespace for the exporters and for Prometheus's objects.
    type: str
    default: gpu-monitoring
  sources:
    description: Where GPU metrics come from. One or more of V(tke), V(tke_supernode) and V(dcgm).
    type: list
    elements: str
    default: []
  autoscalers:
    description: The entries of the role's C(gpu_monitoring_autoscalers).
    type: list
    elements: dict
    default: []
"""
