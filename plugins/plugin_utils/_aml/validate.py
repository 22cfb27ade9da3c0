"""Checks the variables of the role aml_endpoint on the controller, before any role changes anything."""

from __future__ import annotations

import contextlib

from ...module_utils._aml import module as aml_module
from ...module_utils._aml.declared import parse_each
from ...module_utils._aml.workspace import Credentials, Workspace
from ...module_utils._common.declared import parse
from ...module_utils._common.errors import RefusalError
from .._common.role_spec import HostVariables, conform


def check(host: HostVariables) -> None:
    values = host.values
    parse(Workspace, values["aml_endpoint_workspace"], "aml_endpoint_workspace")
    credentials = conform(aml_module.CREDENTIALS, values["aml_endpoint_credentials"], "aml_endpoint_credentials")
    parse(Credentials, credentials, "aml_endpoint_credentials")
    if values["aml_endpoint_timeout"] < 1:
        raise RefusalError(f"aml_endpoint_timeout is {values['aml_endpoint_timeout']}. Set it to 1 second or more.")
    with contextlib.chdir(host.playbook_dir):  # a local module resolves relative paths from this folder
        endpoints, refusals = parse_each(values["aml_endpoint_endpoints"])
    if refusals and (not endpoints or host.variable("__aml_endpoint_only_validating")):
        raise RefusalError("\n".join(refusals))
