from __future__ import annotations

from typing import Any

from ..module_utils._tfs.verify import check_rules_on_all_hosts
from ..plugin_utils._common.action import Action


class ActionModule(Action):
    _requires_connection = False

    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        variable = self.validate_argument_spec({"results": {"type": "str", "required": True}})[1]["results"]
        hosts = {*task_vars["groups"].get("tf_serving", []), *task_vars["ansible_play_hosts_all"]}
        results = [task_vars["hostvars"][host].get(variable, {}) for host in hosts]
        return check_rules_on_all_hosts(task_vars[variable].get("idle_rules", []), results).result()
