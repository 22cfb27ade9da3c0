#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gitops_service
short_description: Run ansible-pull from a systemd timer
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Installs a pinned Python environment, the command C(mlfleet-gitops), and a timer that runs it.
  - Before it writes, it checks that the host has Python 3.11 or later, can download every package, and can fetch
    a valid commit with the new settings.
  - A run that the timer started may use this module on its own host. The changes then apply from the next run.
extends_documentation_fragment: [mlfleet.ops.attributes]
options:
  state:
    description: V(absent) removes the timer, the environment, the checkout and the keys.
    type: str
    choices: [present, absent]
    default: present
  host:
    description: This machine's name in O(inventory). Required when O(state=present).
    type: str
  repository:
    description: The repository's address, without a password. Required when O(state=present).
    type: str
  branch:
    description: The branch to follow.
    type: str
    default: main
  tag:
    description: A tag to follow instead of the branch.
    type: str
    default: ""
  inventory:
    description: The inventory's path in the repository. Required when O(state=present).
    type: str
  playbook:
    description: The playbook's path in the repository, or its name in a collection.
    type: str
    default: site.yml
  also_applies:
    description: Other groups or hosts of the inventory whose tasks run on this machine.
    type: list
    elements: str
    default: []
  mode:
    description: V(report) runs the playbook in check mode, so it changes nothing.
    type: str
    choices: [apply, report]
    default: apply
  deploy_key:
    description: The text of a private SSH key. If it is not given, the host keeps the one it has.
    type: str
  known_hosts:
    description: The Git server's keys, as lines of a known_hosts file.
    type: list
    elements: str
    default: []
  signers:
    description: Public SSH or OpenPGP keys. If there are any, one of them must have signed the commit.
    type: list
    elements: str
    default: []
  vault_password:
    description: The vault password. If it is not given, the host keeps the one it has.
    type: str
  vault_password_file:
    description: A password file or script on the host, to use instead of O(vault_password).
    type: str
    default: ""
  interval_seconds:
    description: The time from the end of one run to the start of the next.
    type: int
    default: 300
  jitter_seconds:
    description: The maximum random delay that is added to each interval.
    type: int
    default: 60
  timeout_seconds:
    description: The time after which a run is stopped.
    type: int
    default: 7200
  metrics_dir:
    description: The folder for the Prometheus text file.
    type: str
    default: /var/lib/mlfleet-gitops/metrics
  python:
    description: The Python to make the environment with. By default, the first on the PATH that is 3.11 or later.
    type: str
    default: ""
  wheel_dir:
    description: A folder on the host to take the pinned wheels from, instead of a package index.
    type: str
    default: ""
  requirements_file:
    description: Hashed pip requirements on the controller, instead of the collection's.
    type: str
  variables:
    description: Environment variables for pip, Git and Ansible, as a JSON object. Ansible hides it in its output.
    type: json
  program:
    description: Set by the action plugin. The path of the uploaded program.
    type: path
  requirements:
    description: Set by the action plugin. The path of the uploaded requirements.
    type: path
"""

EXAMPLES = r"""
- name: Pull from Git on a timer
  become: true
  mlfleet.ops.gitops_service:
    host: "{{ inventory_hostname }}"
    repository: https://git.example.com/platform/site.git
    inventory: inventories/prod
"""

RETURN = r"""
changes:
  description: A line for each thing that was changed, or in check mode would be.
  returned: always
  type: list
  elements: str
  sample: [write /etc/mlfleet-gitops/settings.json, start mlfleet-gitops.timer]
"""

import json
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.module import finish
from ..module_utils._common.outcome import Outcome
from ..module_utils._gitops import service
from ..module_utils._gitops.layout import Layout
from ..module_utils._gitops.settings import Settings


def converge(module: AnsibleModule) -> Outcome:
    options = module.params
    if options["state"] == "absent":
        return service.remove(Layout(), module.check_mode)
    wanted = service.Wanted(
        settings=Settings.from_options(options),
        program=Path(options["program"]),
        requirements=Path(options["requirements"]),
        python=options["python"],
        deploy_key=options["deploy_key"] or "",
        vault_password=options["vault_password"] or "",
        variables={name: str(value) for name, value in json.loads(options["variables"] or "{}").items()},
    )
    return service.converge(Layout(), wanted, Path(module.tmpdir), module.check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "host": {"type": "str"},
            "repository": {"type": "str"},
            "branch": {"type": "str", "default": "main"},
            "tag": {"type": "str", "default": ""},
            "inventory": {"type": "str"},
            "playbook": {"type": "str", "default": "site.yml"},
            "also_applies": {"type": "list", "elements": "str", "default": []},
            "mode": {"type": "str", "choices": ["apply", "report"], "default": "apply"},
            "deploy_key": {"type": "str", "no_log": True},
            "known_hosts": {"type": "list", "elements": "str", "default": []},
            "signers": {"type": "list", "elements": "str", "default": []},
            "vault_password": {"type": "str", "no_log": True},
            "vault_password_file": {"type": "str", "default": "", "no_log": False},
            "interval_seconds": {"type": "int", "default": 300},
            "jitter_seconds": {"type": "int", "default": 60},
            "timeout_seconds": {"type": "int", "default": 7200},
            "metrics_dir": {"type": "str", "default": "/var/lib/mlfleet-gitops/metrics"},
            "python": {"type": "str", "default": ""},
            "wheel_dir": {"type": "str", "default": ""},
            "requirements_file": {"type": "str"},
            "variables": {"type": "json", "no_log": True},
            "program": {"type": "path"},
            "requirements": {"type": "path"},
        },
        required_if=[("state", "present", ("host", "repository", "inventory", "program", "requirements"))],
        supports_check_mode=True,
    )
    finish(module, lambda: converge(module))


if __name__ == "__main__":
    main()
