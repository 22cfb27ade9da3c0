"""Checks the variables of tfs_logging on the controller, before any role changes anything."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._common.errors import RefusalError
from .._common.role_spec import HostVariables
from . import inventory


def check(host: HostVariables) -> None:
    inventory.host_settings(host.variable("__tfs_logging_variables"))
    if host.values["tfs_logging_state"] == "present":
        inventory.binary_files(host.values["tfs_logging_binary"])
    for name in ("tfs_logging_before_switch", "tfs_logging_after_switch"):
        tasks = Path(host.values[name])
        if tasks.is_absolute() and not tasks.is_file():  # Ansible has a search path for the others
            raise RefusalError(f"{name} is {tasks}, which is not a file on the controller. Correct the path.")
