"""What the role gpu_monitoring refuses in its variables, on the controller, before any role changes anything."""

from __future__ import annotations

import re

from ...module_utils._common.errors import RefusalError
from ...module_utils._gpu import options as gpu_options
from ...module_utils._gpu import settings as gpu_settings
from ...module_utils._grafana import publishing as grafana
from .._common.role_spec import HostVariables, check_connection


def check(host: HostVariables) -> None:
    values = host.values
    if re.search(r"[\n{]", values["gpu_monitoring_kubeconfig"]):
        raise RefusalError("gpu_monitoring_kubeconfig must be the path of a file, not its content.")
    check_connection(values, "gpu_monitoring_grafana", grafana.CONNECTION)
    check_connection(values, "gpu_monitoring_prometheus", gpu_options.PROMETHEUS)
    if values["gpu_monitoring_state"] == "present":
        gpu_settings.from_options({name.removeprefix("gpu_monitoring_"): value for name, value in values.items()})
