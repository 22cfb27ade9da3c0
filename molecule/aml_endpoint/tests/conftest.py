import os
import secrets

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import rollout
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.arm import Arm
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.workspace import Workspace as AmlWorkspace
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.failures import Failures

from lab.workspace import Workspace
from tests.unit.aml.support import PRINCIPAL


@pytest.fixture
def arm(monkeypatch):
    for variable in ("REQUESTS_CA_BUNDLE", "NETRC"):  # Arm sets them for the whole process
        monkeypatch.setenv(variable, "")
    return Arm(parse(AmlWorkspace, Workspace.current().facts["aml_workspace"], "workspace"), PRINCIPAL)


@pytest.fixture
def declare(arm, tmp_path):
    """The role's logic, without the cost of starting Ansible."""
    failures = Failures(tmp_path / "state", rollout.RETRY_VARIABLE)

    def converge(declared):
        try:
            return rollout.converge(arm, parse_endpoints([declared]), failures, check_mode=False)
        finally:
            os.environ.pop("AZUREML_CURRENT_CLOUD", None)  # the SDK sets it, and a playbook would inherit it

    return converge


@pytest.fixture
def name(declare):
    """For an endpoint of the test's own."""
    name = f"test-{secrets.token_hex(4)}"
    yield name
    declare({"name": name, "state": "absent"})
