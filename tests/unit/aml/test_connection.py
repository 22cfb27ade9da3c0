import json
import os
import subprocess
import sys

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.assets import Assets
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.workspace import CLOUDS, Credentials
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from azure.ai.ml._azure_environments import _get_cloud_details

from lab.azure import account
from lab.azure.server import token_for
from lab.web import Response, serve
from tests.playbooks import ROOT
from tests.unit.aml.support import LOAD, PRINCIPAL, blue, shop


@pytest.mark.parametrize("name", CLOUDS)
def test_each_cloud_has_the_sdks_hosts_and_uploads_go_there(cloud, name):
    arm = cloud.connect()
    arm.workspace = type(arm.workspace)("s", "g", "w", cloud=name)
    assert Assets(arm)._client  # makes no request, and chooses the SDK's cloud
    keys = ("resource_manager", "active_directory", "storage_endpoint", "aml_resource_id")
    assert [_get_cloud_details()[key].rstrip("/") for key in keys] == list(vars(CLOUDS[name]).values())


def test_the_az_login_is_the_default(cloud, tmp_path, monkeypatch):
    token = {"accessToken": token_for(cloud.azure.origin), "expires_on": 4_000_000_000}
    (tmp_path / "az").write_text(f"#!/bin/sh\necho \"$*\" > '{tmp_path}/asked'\necho '{json.dumps(token)}'\n")
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cloud.connect(Credentials()).location == account.LOCATION
    assert cloud.azure.origin in (tmp_path / "asked").read_text()


def test_a_managed_identity_is_used_when_named(cloud, monkeypatch):
    token = {"access_token": token_for(cloud.azure.origin), "expires_on": "4000000000", "token_type": "Bearer"}
    with serve(lambda _request: Response.json(token)) as port:
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"http://127.0.0.1:{port}/token")
        monkeypatch.setenv("IDENTITY_HEADER", "lab")
        assert cloud.connect(Credentials(method="managed_identity")).location == account.LOCATION


def test_an_empty_secret_does_not_fall_back_to_another_login():
    with pytest.raises(RefusalError, match="needs tenant_id, client_id and client_secret"):
        parse(Credentials, {"tenant_id": "t", "client_id": "c", "client_secret": ""}, "credentials")


def test_a_wrong_secret_a_wrong_workspace_and_an_unknown_authority_are_named(cloud, monkeypatch):
    monkeypatch.setattr("azure.core.pipeline.transport.HttpTransport.sleep", lambda *_arguments: None)
    with pytest.raises(RefusalError, match="certificate verify failed"):
        cloud.connect(ca_file=None)
    with pytest.raises(RefusalError, match=r"Could not sign in.*AADSTS7000215"):
        cloud.connect(Credentials(**{**vars(PRINCIPAL), "client_secret": "wrong"}))
    with pytest.raises(RefusalError, match="workspaces/misspelt with HTTP 404"):
        cloud.connect(name="misspelt")


def test_the_module_tunes_without_the_heavy_sdk_and_echoes_no_secret(cloud):
    cloud.hand_made()
    arguments = {
        "workspace": cloud.azure.workspace,
        "credentials": vars(PRINCIPAL),
        "endpoints": [shop(blue(load=LOAD, environment_variables={"TOKEN": "hunter2"}))],
        "state_dir": str(cloud.folder),
        "_ansible_diff": True,
    }
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "ansible_collections.mlfleet.ops.plugins.modules.aml_endpoint"],
        input=json.dumps({"ANSIBLE_MODULE_ARGS": arguments}),
        env={**os.environ, "PYTHONPATH": str(ROOT / "collections")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(done.stdout)["changed"]
    assert ("azure.identity" in done.stderr, "azure.ai.ml" in done.stderr) == (True, False)
    assert ("hunter2" in done.stdout, account.SECRET in done.stdout) == (False, False)


def test_arguments_that_ansible_refuses_are_not_echoed(cloud):
    arguments = {
        "workspace": cloud.azure.workspace,
        "credentials": {"tenant_id": "t", "client_id": "c", "secret": "hunter1"},
        "endpoints": [shop(blue(environment_variables={"TOKEN": "hunter2"}))],
    }
    done = subprocess.run(
        [sys.executable, "-m", "ansible_collections.mlfleet.ops.plugins.modules.aml_endpoint"],
        input=json.dumps({"ANSIBLE_MODULE_ARGS": arguments}),
        env={**os.environ, "PYTHONPATH": str(ROOT / "collections")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "credentials.secret" in json.loads(done.stdout)["msg"]
    assert "hunter" not in done.stdout
