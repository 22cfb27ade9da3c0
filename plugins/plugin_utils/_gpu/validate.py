"""Checks the variables of gpu_monitoring on the controller, before any role changes anything."""

from __future__ import annotations

import re

from ...module_utils._common.errors import RefusalError
from ...module_utils._gpu import prometheus, settings
from ...module_utils._grafana import module as grafana
from .._common.role_spec import HostVariables, check_connection


def check(host: HostVariables) -> None:
    values = host.values
    if re.search(r"[\n{]", values["gpu_monitoring_kubeconfig"]):
        raise RefusalError("gpu_monitoring_kubeconfig must be the path of a file, not the file's content.")
    check_connection(values, "gpu_monitoring_grafana", grafana.CONNECTION)
    check_connection(values, "gpu_monitoring_prometheus", prometheus.CONNECTION)
    if values["gpu_monitoring_state"] == "present":
        settings.from_options({name.removeprefix("gpu_monitoring_"): value for name, value in values.items()})
