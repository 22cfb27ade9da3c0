"""Azure reads a resource back in its own words. A run that should change nothing must still change nothing."""

import copy

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.documents import RESOURCES, differences, nest, patched
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import ServiceError
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.azure.account import ENDPOINTS, WORKSPACE
from tests.unit.aml.support import REGISTERED, blue, concurrency, shop

ASSETS = {"model": "azureml:model:1", "environment": "azureml:env:1"}
BLUE = f"{ENDPOINTS}/shop/deployments/blue"


def on_kubernetes(**deployment):
    return shop(blue(**ASSETS, **deployment), compute="azureml:aks", traffic={"blue": 100})


def saved(folder, name, document):
    (folder / name).write_text(yaml.safe_dump(document))
    return str(folder / name)


def limit(name, value):
    return nest((*RESOURCES, "containerResourceLimits", name), value)


def test_kubernetes_resources_are_compared_as_quantities(cloud):
    resources = {"requests": {"cpu": "300m", "memory": "200Mi"}, "limits": {"cpu": 0.5, "memory": "1Gi"}}
    cloud.settles(on_kubernetes(resources=resources, scale_settings={"type": "default"}, instance_count=1))
    assert cloud.live()["properties"]["traffic"] == {"blue": 100}
    assert cloud.live("blue")["properties"]["containerResourceRequirements"] == {
        "containerResourceRequests": {"cpu": "0.3", "memory": "0.195Gi", "gpu": None},
        "containerResourceLimits": {"cpu": "0.5", "memory": "1.000Gi", "gpu": None},
    }
    assert "memory: 2 GB. Give a" in cloud.refuses(on_kubernetes(resources={"limits": {"memory": "2 GB"}}))


@settings(deadline=None)
@given(st.integers(1, 10**6), st.integers(2, 100))
def test_a_quantity_differs_only_by_more_than_azure_keeps(amount, more):
    memory, cpu = limit("memory", f"{amount / 1024:.3f}Gi"), limit("cpu", str(amount / 1000))
    assert differences(memory, limit("memory", f"{amount}Mi")) == differences(cpu, limit("cpu", f"{amount}m")) == {}
    assert differences(memory, limit("memory", f"{amount + more}Mi"))
    assert differences(cpu, limit("cpu", f"{amount + 1}m"))


def test_kubernetes_without_scale_settings_keeps_its_count(cloud):
    cloud.settles(on_kubernetes(instance_count=3))
    live = cloud.live("blue")
    assert (live["properties"]["scaleSettings"], live["sku"]["capacity"]) == ({"scaleType": "Default"}, 3)


def test_an_autoscaled_kubernetes_deployment_has_no_count(cloud):
    scaling = {"type": "target_utilization", "min_instances": 2, "max_instances": 4}
    cloud.settles(on_kubernetes(instance_count=1, scale_settings=scaling))
    cloud.settles(on_kubernetes(**concurrency(2)))
    assert "sku" not in cloud.live("blue")
    assert cloud.live("blue")["properties"]["scaleSettings"]["maxInstances"] == 4


def test_what_az_ml_shows_is_taken_as_a_file_and_changes_only_the_owner(cloud, tmp_path):
    operation = {"AzureAsyncOperationUri": f"{cloud.azure.origin}/subscriptions/s/mfeOperationsStatus/1"}
    before = copy.deepcopy(cloud.hand_made()["properties"])
    common = {"resourceGroup": "mlgroup", "provisioning_state": "Succeeded", "tags": {}}
    deployment = {
        **common,
        "app_insights_enabled": False,
        "code_configuration": {"code": f"{WORKSPACE}/codes/code/versions/1", "scoring_script": "score.py"},
        "creation_context": {"created_by": "someone"},
        "egress_public_network_access": "enabled",
        "endpoint_name": "shop",
        "environment": f"azureml:{WORKSPACE}/environments/env/versions/1",
        "environment_variables": {"AZUREML_MODEL_DIR": "/of/an/older/model", "AML_APP_ROOT": "/var/azureml-app/old"},
        "id": BLUE,
        "instance_count": 1,
        "instance_type": "Standard_DS2_v2",
        "model": f"azureml:{WORKSPACE}/models/model/versions/1",
        "name": "blue",
        "properties": operation,
        "request_settings": {"max_concurrent_requests_per_instance": 1, "max_queue_wait_ms": 0},
        "scale_settings": {"type": "default"},
        "type": "managed",
    }
    endpoint = {
        **common,
        "auth_mode": "key",
        "identity": {"type": "system_assigned", "principal_id": "p", "tenant_id": "t"},
        "kind": "Managed",
        "mirror_traffic": {},
        "name": "shop",
        "properties": {**operation, "azureml.onlineendpointid": "id", "createdAt": "2024", "createdBy": "someone"},
        "traffic": {"blue": 100},
    }
    files = {
        "file": saved(tmp_path, "e.yml", endpoint),
        "deployments": [{"file": saved(tmp_path, "d.yml", deployment)}],
    }
    assert (cloud.run(files).changes, cloud.run(files).warnings) == ([], [])
    changes = cloud.settles({**files, "adopt": True}).changes
    assert changes == ["update shop: tags.managed-by", "update shop/blue: tags.managed-by"]
    assert patched(cloud.live("blue"), {})["properties"] == {
        **patched({"properties": before}, {})["properties"],
        "properties": {},
    }


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        (BLUE, {"egressPublicNetworkAccess": "Disabled"}, "cannot be changed"),
        (BLUE, {"properties": {"team": "other"}}, "altered or removed"),
        (BLUE, {"properties": {"team": None}}, "altered or removed"),
        (f"{ENDPOINTS}/shop", {"properties": {"team": None}}, "altered or removed"),
        (f"{ENDPOINTS}/shop", {"compute": "aks", "authMode": "AADToken"}, "not supported for Kubernetes"),
    ],
)
def test_the_stand_in_refuses_what_azure_forbids(cloud, path, change, words):
    cloud.run(shop(blue(**REGISTERED, properties={"team": "ads"}), properties={"team": "ads"}))
    arm = cloud.connect()
    with pytest.raises(ServiceError, match=words):
        arm.call("PUT", path, patched(arm.get(path), {"properties": change}))


@pytest.mark.parametrize("egress", ["Enabled", "Disabled"])
def test_tuning_sends_egress_back_only_if_it_is_disabled(cloud, egress):
    cloud.hand_made(egressPublicNetworkAccess=egress)
    cloud.azure.endpoints.managed_network = egress == "Enabled"  # which refuses the field
    cloud.run(shop(blue(**concurrency(2))))
    assert cloud.live("blue")["properties"]["egressPublicNetworkAccess"] == egress


def test_a_kubernetes_deployment_can_stop_autoscaling(cloud):
    cloud.run(on_kubernetes(scale_settings={"type": "target_utilization", "max_instances": 4}))
    cloud.settles(on_kubernetes(scale_settings={"type": "default"}, instance_count=3))
    assert cloud.live("blue")["sku"]["capacity"] == 3
