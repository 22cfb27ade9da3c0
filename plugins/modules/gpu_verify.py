#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_verify
short_description: Check that GPU metrics reach the autoscalers
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Follows the exporter, Prometheus, the custom metrics API and the HPA for each workload's own pods,
    and fails naming each link that is broken.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only, mlfleet.ops.gpu_cluster]
options:
  prometheus:
    description: Where to ask Prometheus. Without it that link is not checked.
    type: dict
    suboptions:
      url: {description: Its address., type: str, required: true}
      token: {description: A bearer token., type: str}
      username: {description: A user for basic authentication., type: str}
      password: {description: That user's password., type: str}
      ca_file: {description: The authorities to trust instead of the public ones., type: path}
"""

EXAMPLES = r"""
- name: Verify GPU autoscaling
  mlfleet.ops.gpu_verify:
    kubeconfig: ~/.kube/tke-prod
    sources: [tke]
    autoscalers: "{{ gpu_monitoring_autoscalers }}"
"""

RETURN = r"""
findings:
  description: One entry for each link.
  returned: when the cluster answers
  type: list
  elements: dict
  sample: [{link: HPA, ok: true, detail: "ranker wants 2 replicas, of 1 to 8"}]
"""


from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish, require_plain_url
from ..module_utils._common.outcome import Outcome, verdict
from ..module_utils._gpu import options, settings, verify
from ..module_utils._gpu.kube import Kube


def check(module: AnsibleModule) -> Outcome:
    given = module.params
    if given["prometheus"]:
        require_plain_url(module, "Prometheus's url", given["prometheus"]["url"])
    declared = settings.from_options(given)
    prometheus = verify.Prometheus(given["prometheus"]) if given["prometheus"] else None
    findings = verify.findings(Kube(given["kubeconfig"], given["context"]), declared, prometheus)
    return verdict("GPU metrics do not flow", findings)


def main() -> None:
    module = AnsibleModule(
        argument_spec={**options.CLUSTER, "prometheus": {"type": "dict", "options": options.PROMETHEUS}},
        supports_check_mode=True,
    )
    finish(module, lambda: check(module))


if __name__ == "__main__":
    main()
