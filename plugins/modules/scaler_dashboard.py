#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: scaler_dashboard
short_description: Put the Slurm scaler's dashboard into Grafana
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - All scalers share one dashboard, which has a fixed uid. It is written only if it differs.
extends_documentation_fragment: [mlfleet.ops.attributes, mlfleet.ops.grafana]
"""

EXAMPLES = r"""
- name: Publish the dashboard
  mlfleet.ops.scaler_dashboard:
    cluster: hpc
    grafana: {url: "https://grafana.example.com", token: "{{ vault_grafana_token }}"}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._grafana import module as grafana
from ..module_utils._scaler import monitoring


def main() -> None:
    module = AnsibleModule(argument_spec=grafana.OPTIONS, supports_check_mode=True)
    finish(module, lambda: grafana.converge(module, [monitoring.dashboard()], default_folder="Slurm"))


if __name__ == "__main__":
    main()
