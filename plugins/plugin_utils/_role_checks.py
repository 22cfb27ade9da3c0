"""What each role would refuse in its variables, found on the controller before any role changes anything."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..module_utils._aml import module as aml_module
from ..module_utils._aml.declared import parse_endpoints
from ..module_utils._aml.workspace import Credentials, Workspace
from ..module_utils._common.declared import parse
from ..module_utils._common.outcome import RefusalError, check_plain_url
from ..module_utils._gitops.settings import Settings as GitopsSettings
from ..module_utils._gpu import options as gpu_options
from ..module_utils._gpu import settings as gpu_settings
from ..module_utils._grafana import publishing as grafana
from ._common.role_spec import conform
from ._gitops.runner import hosts as gitops_hosts
from ._scaler import cloud as scaler_cloud
from ._scaler.config import config_text
from ._tfs import inventory as tfs_inventory


@dataclass(frozen=True)
class Host:
    values: Mapping[str, Any]  # of the role's argument spec, converted to their types
    variable: Callable[[str], Any]  # any other, such as those of the role's vars/main.yml
    playbook_dir: Path


def check(role: str, host: Host) -> None:
    if role in _CHECKS:
        _CHECKS[role](host)


def _scaler(host: Host) -> None:
    values = host.values
    _service(values, "scaler_grafana", grafana.CONNECTION)
    if values["scaler_state"] == "absent" and not values["scaler_cloud"]:
        return
    if len(masters := host.variable("__scaler_masters")) > 1:
        raise RefusalError(
            f"Only one scaler may run, and this play has {', '.join(masters)}. "
            "Keep only the primary master in it, or give each cluster a play of its own."
        )
    if bool(values["scaler_config"]) == bool(values["scaler_config_file"]):
        raise RefusalError("Set either scaler_config or scaler_config_file, and not both.")
    if not values["scaler_dir"].startswith(("/", "~", "$")):  # the master expands the last two
        raise RefusalError(f"scaler_dir is {values['scaler_dir']!r}; give an absolute path, such as /data")
    if not values["scaler_cloud"]:
        config_text(host.variable("__scaler_config"))
    elif values["scaler_observe"]:
        raise RefusalError("scaler_observe changes nothing, so leave scaler_cloud out until the scaler takes over.")
    else:
        scaler_cloud.site(values["scaler_cloud"], host.variable("__scaler_config"))


def _gpu_monitoring(host: Host) -> None:
    values = host.values
    if re.search(r"[\n{]", values["gpu_monitoring_kubeconfig"]):
        raise RefusalError("gpu_monitoring_kubeconfig must be the path of a file, not its content.")
    _service(values, "gpu_monitoring_grafana", grafana.CONNECTION)
    _service(values, "gpu_monitoring_prometheus", gpu_options.PROMETHEUS)
    if values["gpu_monitoring_state"] == "present":
        gpu_settings.from_options({name.removeprefix("gpu_monitoring_"): value for name, value in values.items()})


def _aml_endpoint(host: Host) -> None:
    values = host.values
    parse(Workspace, values["aml_endpoint_workspace"], "aml_endpoint_workspace")
    credentials = conform(aml_module.CREDENTIALS, values["aml_endpoint_credentials"], "aml_endpoint_credentials")
    parse(Credentials, credentials, "aml_endpoint_credentials")
    if values["aml_endpoint_timeout"] < 1:
        raise RefusalError(f"aml_endpoint_timeout is {values['aml_endpoint_timeout']}; give at least 1 second")
    with contextlib.chdir(host.playbook_dir):  # where a local module starts, and so where relative paths do
        for endpoint in parse_endpoints(values["aml_endpoint_endpoints"]):
            for deployment in endpoint.deployments:
                if deployment.gate and deployment.state == "present":
                    deployment.gate.body()


def _tfs_logging(host: Host) -> None:
    tfs_inventory.site(host.variable("__tfs_logging_variables"))
    if host.values["tfs_logging_state"] == "present":
        tfs_inventory.binary_files(host.values["tfs_logging_binary"])
    for name in ("tfs_logging_before_switch", "tfs_logging_after_switch"):
        tasks = Path(host.values[name])
        if tasks.is_absolute() and not tasks.is_file():  # Ansible has a search path for the others
            raise RefusalError(f"{name} is {tasks}, which is not a file on the controller")


def _gitops(host: Host) -> None:
    options = {name.removeprefix("gitops_"): value for name, value in host.values.items()}
    if options["state"] == "absent":
        return
    for name in ("gitops_branch", "gitops_tag", "gitops_vault_password"):
        if not isinstance(host.variable(name) or "", str):
            raise RefusalError(f"{name} is not text; put it in quotes, since YAML reads 1.10 as 1.1 and 010 as 8")
    environment = host.variable("gitops_environment") or {}
    if not isinstance(environment, dict):
        raise RefusalError("gitops_environment must be a dictionary of names and their values")
    for name, value in environment.items():
        if value is None or isinstance(value, (list, dict)):
            raise RefusalError(f"gitops_environment.{name} needs one value; give it in quotes")
    settings = GitopsSettings.from_options({**options, "host": host.variable("inventory_hostname")})
    settings.check_secrets(options["deploy_key"], options["vault_password"])
    if faults := gitops_hosts.select(host.variable("groups"), settings.host, settings.also_applies).faults:
        raise RefusalError("\n".join(faults))


def _service(values: Mapping[str, Any], name: str, spec: Mapping[str, Any]) -> None:
    if given := {key: value for key, value in values[name].items() if value is not None}:
        check_plain_url(f"{name}.url", conform(spec, given, name)["url"])


_CHECKS = {
    "scaler": _scaler,
    "gpu_monitoring": _gpu_monitoring,
    "aml_endpoint": _aml_endpoint,
    "tfs_logging": _tfs_logging,
    "gitops": _gitops,
}
