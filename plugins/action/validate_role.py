"""Checks a host's variables for one role, on the controller."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils._common.errors import RefusalError
from ..module_utils._common.libraries import MissingLibraryError, naming_missing_libraries
from ..plugin_utils._aml import validate as aml_endpoint
from ..plugin_utils._common import role_spec as specs
from ..plugin_utils._common.variables import plain
from ..plugin_utils._gitops import validate as gitops
from ..plugin_utils._gpu import validate as gpu_monitoring
from ..plugin_utils._scaler import validate as scaler
from ..plugin_utils._tfs import validate as tfs_logging

CHECKS = {
    "scaler": scaler.check,
    "gpu_monitoring": gpu_monitoring.check,
    "aml_endpoint": aml_endpoint.check,
    "tfs_logging": tfs_logging.check,
    "gitops": gitops.check,
}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        role = self.validate_argument_spec({"role": {"type": "str", "required": True, "choices": list(CHECKS)}})[1][
            "role"
        ]
        names = set(task_vars or ())
        warnings = []
        try:
            warnings += specs.check_names(role, names)
            options = specs.options(role, "main")
            values = specs.conform(options, {name: self._value(name) for name in options if name in names})
            with naming_missing_libraries():
                CHECKS[role](specs.HostVariables(values, self._value, Path(self._loader.get_basedir())))
        except MissingLibraryError as missing:
            warnings.append(f"The variables of {role} could not all be checked. {missing}")
        except RefusalError as refusal:
            return {"failed": True, "msg": str(refusal)}
        for warning in warnings:
            self._display.warning(warning)
        return {"changed": False}

    def _value(self, name: str) -> Any:
        try:
            return plain(self._templar.resolve_variable_expression(name))
        except AnsibleError as error:
            # Ansible's own report quotes the lines around the fault, which may hold a secret.
            raise RefusalError(f"{name.lstrip('_')} cannot be evaluated: {error.message}") from None
