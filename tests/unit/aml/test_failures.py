"""What a failed run reports, and what the next run remembers."""

import hashlib
import json

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError, ServiceError

from lab.azure import account
from lab.web import Response
from tests.unit.aml.support import blue, concurrency, shop

TUNED = shop(blue(**concurrency(2)))
UPDATE = "update shop/blue: requestSettings.maxConcurrentRequestsPerInstance (needs quota for 4 cores)"
BLUE = f"{account.WORKSPACE}/onlineEndpoints/shop/deployments/blue"


def digest(value):
    return hashlib.sha256(json.dumps([value]).encode()).hexdigest()


@pytest.fixture
def record(cloud):
    """The file that the released version wrote when TUNED failed."""
    cloud.hand_made()
    path = cloud.folder / "state" / f"{digest(BLUE.lower())[:32]}.json"
    path.parent.mkdir()
    inputs = digest({"properties": {"requestSettings": {"maxConcurrentRequestsPerInstance": 2}}})
    path.write_text(json.dumps({"subject": BLUE, "inputs": inputs, "message": "shop/blue failed: It crashed"}))
    return path


def changes_of_a_failed_run(cloud, endpoint):
    with pytest.raises(RefusalError) as caught:
        cloud.run(endpoint)
    assert caught.value.details["changed"] == bool(caught.value.details["changes"])
    return caught.value.details["changes"]


def test_a_failure_that_the_released_version_recorded_is_still_refused(cloud, record):
    message = cloud.refuses(TUNED)
    assert "-e aml_endpoint_retry_failed=true" in message
    assert message.splitlines()[1] == "shop/blue failed: It crashed"
    assert cloud.run(TUNED, retry=True).changes == [UPDATE]
    assert not record.exists()


@pytest.mark.parametrize("content", [b"", b'{"subject": "x", "inp', b"[]", b"{}", b"\xff\x00\xfe"])
def test_a_damaged_record_is_named_and_blocks_neither_a_retry_nor_a_deletion(cloud, record, content):
    record.write_bytes(content)
    assert f"{record} is damaged" in cloud.refuses(TUNED)
    assert cloud.run(TUNED, retry=True).changes == [UPDATE]
    record.write_bytes(content)
    assert cloud.run(shop(blue(state="absent"), traffic={"blue": 0}, adopt=True)).changes[-1] == "delete shop/blue"


def test_uploads_are_listed_when_azure_then_refuses_the_deployment(cloud, sample):
    cloud.azure.endpoints.quota_cores = 1
    uploads = [f"upload the {kind} of shop/blue" for kind in ("model", "environment", "code")]
    assert changes_of_a_failed_run(cloud, shop(blue(file=str(sample)))) == ["create shop", *uploads]


@pytest.mark.parametrize(("status", "changes"), [(403, []), (501, [UPDATE])])
def test_a_write_is_listed_unless_azure_refused_it(cloud, status, changes):
    cloud.hand_made()
    error = Response.json({}, status)
    cloud.azure.intercept = lambda request: error if request.method == "PUT" else None
    assert changes_of_a_failed_run(cloud, TUNED) == changes


def test_no_answer_is_not_taken_for_a_missing_resource(cloud, monkeypatch):
    monkeypatch.setattr("azure.core.pipeline.transport.HttpTransport.sleep", lambda *_arguments: None)
    arm = cloud.connect()

    def drop_the_connection(_request):
        raise ConnectionError

    cloud.azure.intercept = drop_the_connection
    with pytest.raises(ServiceError, match="Could not reach") as caught:
        arm.get(BLUE)
    assert caught.value.status is None


def test_a_proxys_404_is_not_taken_for_a_missing_resource(cloud):
    cloud.azure.intercept = lambda request: Response(404, b"<html>") if "onlineEndpoints" in request.target else None
    assert "did not answer in JSON (HTTP 404)" in cloud.refuses(shop())
