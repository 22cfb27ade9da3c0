"""Checks a host's variables for one role, on the controller."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..module_utils._common.libraries import MissingLibraryError, naming_missing_libraries
from ..module_utils._common.outcome import Outcome
from ..plugin_utils._aml import validate as aml_endpoint
from ..plugin_utils._common import role_spec as specs
from ..plugin_utils._common.action import Action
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


class ActionModule(Action):
    _requires_connection = False

    def perform(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        _result, arguments = self.validate_argument_spec({"role": {"required": True, "choices": list(CHECKS)}})
        role = arguments["role"]
        warnings = specs.check_names(role, task_vars)
        host = specs.HostVariables(self.role_values(role, task_vars), self.variable, Path(self._loader.get_basedir()))
        try:
            with naming_missing_libraries():
                CHECKS[role](host)
        except MissingLibraryError as missing:
            warnings.append(f"The variables of {role} could not all be checked. {missing}")
        for warning in warnings:
            self._display.warning(warning)
        return Outcome().result()
