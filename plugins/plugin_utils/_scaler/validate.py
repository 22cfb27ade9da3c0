"""Checks the scaler role's variables on the controller, before any role changes anything."""

from __future__ import annotations

from ...module_utils._common.errors import RefusalError
from ...module_utils._grafana import module as grafana
from .._common.role_spec import HostVariables, check_connection
from .cloud import scaling_groups
from .config import config_text


def check(host: HostVariables) -> None:
    values = host.values
    check_connection(values, "scaler_grafana", grafana.CONNECTION)
    if values["scaler_state"] == "absent" and not values["scaler_cloud"]:
        return
    if len(masters := host.variable("__scaler_masters")) > 1:
        raise RefusalError(
            f"Only one scaler may run, and this play has {', '.join(masters)}. "
            "Keep only the primary master in the group slurm_master, or run each cluster in a separate play."
        )
    if bool(values["scaler_config"]) == bool(values["scaler_config_file"]):
        raise RefusalError("Set exactly one of scaler_config and scaler_config_file.")
    if not values["scaler_dir"].startswith(("/", "~", "$")):  # the master expands the last two
        raise RefusalError(f"scaler_dir is {values['scaler_dir']!r}. Give an absolute path, such as /data.")
    if not values["scaler_cloud"]:
        config_text(host.variable("__scaler_config"))
    elif values["scaler_observe"]:
        raise RefusalError(
            "scaler_observe promises to change nothing, but scaler_cloud changes scaling groups. Unset one of them."
        )
    else:
        scaling_groups(values["scaler_cloud"], host.variable("__scaler_config"))
