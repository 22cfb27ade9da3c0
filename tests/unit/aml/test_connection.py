import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import arm as arm_module
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.assets import Assets
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.workspace import CLOUDS, Credentials
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from azure.ai.ml._azure_environments import _get_cloud_details

from lab.azure import account
from lab.azure.server import token_for
from lab.web import Response, serve
from tests.playbooks import ROOT
from tests.unit.aml.support import LOAD, PRINCIPAL, blue, concurrency, shop

TUNED = shop(blue(**concurrency(2)))
BLUE = f"{account.ENDPOINTS}/shop/deployments/blue"
CRASH = {"code": "ResourceNotReady", "message": "User container has crashed"}


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client and its retry policy meant to sleep."""
    asked = []
    monkeypatch.setattr(arm_module, "time", SimpleNamespace(monotonic=arm_module.time.monotonic, sleep=asked.append))
    monkeypatch.setattr("azure.core.pipeline.transport.HttpTransport.sleep", lambda _self, pause: asked.append(pause))
    return asked


def answer_polls(cloud, *answers, error=None):
    """The operation goes on until these answers have been given."""
    waiting, answered = list(answers), threading.Event()

    def intercept(request):
        if "/mfeOperation" in request.target and waiting:
            if len(waiting) == 1:
                answered.set()
            return waiting.pop(0)
        return None

    cloud.azure.intercept = intercept
    cloud.azure.endpoints.during_operation = lambda _resource: answered.wait(300) and error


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


def test_throttled_polls_are_repeated_when_azure_says(cloud, pauses):
    cloud.hand_made()
    running = Response(200, b'{"status": "Updating"}', {"Retry-After": "23"})
    answer_polls(cloud, *[Response(429, b"{}", {"Retry-After": "17"})] * 4, running)
    assert len(cloud.run(TUNED).changes) == 1
    assert [pause for pause in pauses if pause > 15] == [17, 17, 17, 17, 23]


@pytest.mark.parametrize("answers", [[Response.json({}, 403)], [Response.json({}, 429)] * 7, [Response.json({})]])
@pytest.mark.parametrize("error", [None, CRASH])
def test_a_change_whose_status_cannot_be_read_is_followed_to_its_end(cloud, pauses, answers, error):
    cloud.hand_made()
    answer_polls(cloud, *answers, error=error)
    if error:
        with pytest.raises(RefusalError, match="User container has crashed") as caught:
            cloud.run(TUNED)
        assert caught.value.details["changed"]
    else:
        assert len(cloud.run(TUNED).changes) == 1
        assert cloud.live("blue")["properties"]["provisioningState"] == "Succeeded"


def test_a_202_with_only_a_location_is_polled(cloud, pauses):
    cloud.hand_made()
    answer_polls(cloud, Response(202, headers={"Retry-After": "19"}), error=CRASH)
    arm = cloud.connect()
    operation = arm.start_write("PATCH", BLUE, lambda: {"sku": {"capacity": 2}})
    assert "Azure-AsyncOperation" not in operation.http_response.headers
    with pytest.raises(arm_module.OperationFailedError, match="User container has crashed"):
        arm.wait_for(operation, BLUE)
    assert pauses[0] == 19


def test_a_link_to_poll_is_followed_only_on_azures_host(cloud):
    arm, asked = cloud.connect(), []
    with serve(lambda request: asked.append(request) or Response(204)) as port:
        accepted = Response(202, headers={"Location": f"http://127.0.0.1:{port}/result"})
        cloud.azure.intercept = lambda request: Response(204) if request.method == "GET" else accepted
        arm.wait_for(arm.start_write("DELETE", BLUE, lambda: None), BLUE)
    assert asked == []


@pytest.mark.parametrize(
    ("reason", "writes"),
    [
        ("Updating the model of this deployment is not supported.", 1),
        ("Updating is not allowed while a migration is in progress.", 1),
        ("Cannot create a deployment in endpoint shop because it is in Updating provisioning state.", 7),
        ("Already running method StartUpdateDeploymentAsync with operation 1.", 7),
    ],
)
def test_only_a_busy_azure_is_asked_again_and_its_reason_is_kept(cloud, pauses, reason, writes):
    cloud.hand_made()
    cloud.azure.intercept = lambda request: account.invalid("", reason).response if request.method == "PUT" else None
    with pytest.raises(RefusalError, match=reason) as caught:
        cloud.run(TUNED)
    assert (len(cloud.azure.writes), caught.value.details["changed"]) == (writes, False)


@pytest.mark.parametrize(
    ("server", "download", "shown"),
    [
        ("", "No such blob", "The log of the model's download:\nNo such blob"),
        ("Waiting", "ERROR ?sv=1&sig=c2ln", "Waiting\nThe log of the model's download:\nERROR ?sv=1&sig=********"),
        ("Traceback", "Downloaded 3 files", "Traceback"),
    ],
)
def test_a_failed_downloads_log_is_shown(cloud, server, download, shown):
    cloud.hand_made()
    endpoints = cloud.azure.endpoints
    endpoints.logs[BLUE], endpoints.download_logs[BLUE] = lambda: server, download
    endpoints.during_operation = lambda _resource: CRASH
    assert f"log:\n{shown}\nWarning" in cloud.fails(TUNED)
