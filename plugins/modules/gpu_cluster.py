#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_cluster
short_description: Manage a cluster's GPU exporter, scrape jobs, alerts and HPAs
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Applies every object with server-side apply, after a dry run of all of them.
  - Deletes the objects that it made earlier and that are no longer declared.
  - Never changes a workload, a platform's exporter or the custom metrics APIService.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.gpu_cluster]
options:
  state:
    description: V(absent) deletes every object that this module made, except the namespace.
    type: str
    choices: [present, absent]
    default: present
  exporters:
    description: The role's C(gpu_monitoring_exporters).
    type: dict
    default: {}
  scraping:
    description: The role's C(gpu_monitoring_scraping).
    type: dict
    default: {}
  alert_groups:
    description: More Prometheus rule groups, which are installed with the GPU alerts.
    type: list
    elements: dict
    default: []
  sidecar:
    description: The role's C(gpu_monitoring_sidecar).
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Scale the ranker on GPU use
  mlfleet.ops.gpu_cluster:
    kubeconfig: ~/.kube/tke-prod
    sources: [tke]
    autoscalers:
      - {workload: Deployment/ranker, max_replicas: 8, targets: {gpu_utilization: 70%}}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._gpu import cluster, settings
from ..module_utils._gpu.kube import Kube


def converge(module: AnsibleModule) -> Outcome:
    given = module.params
    if given["state"] == "absent":
        return cluster.remove(Kube(given["kubeconfig"], given["context"]), module.check_mode)
    declared = settings.from_options(given)
    return cluster.converge(Kube(given["kubeconfig"], given["context"]), declared, module.check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **settings.OPTIONS,
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "exporters": {"type": "dict", "default": {}},
            "scraping": {"type": "dict", "default": {}},
            "alert_groups": {"type": "list", "elements": "dict", "default": []},
            "sidecar": {"type": "dict", "default": {}},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: converge(module))


if __name__ == "__main__":
    main()
