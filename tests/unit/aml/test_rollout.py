import copy
import json
import threading

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import documents
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.verify import verify
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from hypothesis import given
from hypothesis import strategies as st

from lab.azure import account
from tests.unit.aml.support import REGISTERED, blue, concurrency, shop

GREEN = {"name": "green", **REGISTERED}
CRASH = {"code": "ResourceNotReady", "message": "User container has crashed"}


def refuse_puts(cloud, *errors):
    waiting = list(errors)

    def intercept(request):
        if request.method == "PUT" and waiting:
            raise waiting.pop(0)

    cloud.azure.intercept = intercept


def test_tuning_changes_one_setting_and_loses_nothing(cloud):
    before = copy.deepcopy(
        cloud.hand_made(
            instances=3,
            model="azureml://registries/azureml/models/phi/versions/4",
            modelMountPath="/models",
            startupProbe={"period": "PT2.5S"},
            ofTomorrow={"a": [1]},
            requestSettings={"requestTimeout": "PT0.5S"},
        )
    )
    outcome = cloud.run(shop(blue(**concurrency(4))))
    assert cloud.azure.writes == ["PUT /onlineEndpoints/shop/deployments/blue"]
    before["properties"]["requestSettings"]["maxConcurrentRequestsPerInstance"] = 4
    after = cloud.live("blue")
    assert after["properties"].pop("properties").keys() == {"AzureAsyncOperationUri"}
    assert {key: after[key] for key in before} == before
    assert outcome.diffs[0]["after"] == "requestSettings.maxConcurrentRequestsPerInstance: 4\n"


FIELDS = st.dictionaries(st.sampled_from("abc"), st.integers(0, 2) | st.none())


@given(st.dictionaries(st.sampled_from("xy"), FIELDS), st.dictionaries(st.sampled_from("xy"), FIELDS))
def test_a_patch_sets_what_it_names_and_keeps_the_rest(live, patch):
    untouched = copy.deepcopy(live)
    body = documents.patched(live, patch)
    assert (documents.differences(body, patch), live) == ({}, untouched)
    for keys in dict(documents.leaves(live)).keys() - dict(documents.leaves(patch)).keys():
        assert documents.at(body, *keys) == documents.at(live, *keys)


def test_traffic_and_mirror_traffic_survive_a_write(cloud, tmp_path):
    cloud.hand_made()
    cloud.hand_made("green")
    cloud.live()["properties"]["mirrorTraffic"] = {"green": 10}
    (tmp_path / "endpoint.yml").write_text("name: shop\nauth_mode: key\ntraffic: {}\ndescription: new")
    cloud.settles({"file": str(tmp_path / "endpoint.yml"), "adopt": True})
    properties = cloud.live()["properties"]
    assert (properties["traffic"], properties["mirrorTraffic"]) == ({"blue": 100, "green": 0}, {"green": 10})
    assert properties["description"] == "new"


def test_a_count_that_an_autoscaler_sets_during_the_run_survives(cloud):
    cloud.hand_made()
    green = cloud.hand_made("green")
    cloud.azure.endpoints.during_operation = lambda _resource: green["sku"].update(capacity=5)
    cloud.run(shop(blue(**concurrency(2)), {"name": "green", **concurrency(2)}))
    assert cloud.live("green")["sku"]["capacity"] == 5


def test_blue_green_deploys_then_moves_traffic_then_deletes(cloud):
    cloud.run(shop(blue(**REGISTERED), traffic={"blue": 100}))
    outcome = cloud.settles(shop(blue(state="absent"), GREEN, traffic={"green": 100}))
    assert [change.split(" (")[0] for change in outcome.changes] == [
        "create shop/green",
        "update shop: traffic",
        "delete shop/blue",
    ]
    assert cloud.settles(shop(state="absent")).changes == ["delete shop"]
    assert cloud.azure.endpoints.resources == {}


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        (shop(state="absent"), "adopt: true"),
        (shop(description="ours now"), "adopt: true"),
        (shop(traffic={"green": 100}), "adopt: true"),
        (shop({"name": "green", "state": "absent"}), "adopt: true"),
        (shop(blue(model_mount_path="/m")), "adopt: true"),
        (shop(blue(state="absent"), adopt=True), "while it has traffic"),
        (shop(traffic={"red": 100}, adopt=True), "is given traffic, but does not exist"),
        (shop(mirror_traffic={"blue": 5}, adopt=True), "both live and mirrored"),
        (shop(blue(instance_type="Standard_DS3_v2"), adopt=True), "new name, move the traffic"),
        (shop(compute="azureml:aks", adopt=True), "cannot change the compute"),
        (shop(blue(**concurrency(2)), {"name": "red"}), "shop/red does not exist"),
    ],
)
def test_what_is_unsafe_or_not_ours_is_refused_before_any_write(cloud, endpoint, words):
    cloud.hand_made()
    cloud.hand_made("green")
    assert words in cloud.refuses(endpoint)


def test_our_endpoint_is_not_deleted_with_someone_elses_deployment_on_a_later_page(cloud):
    cloud.run(shop(blue(**REGISTERED), GREEN))
    cloud.hand_made("theirs")
    assert "shop/theirs was not created by" in cloud.refuses(shop(state="absent"))


def test_adopting_a_deployment_does_not_restart_it(cloud):
    cloud.hand_made()
    cloud.run(shop(blue(**REGISTERED), adopt=True))
    assert cloud.azure.writes == ["PUT /onlineEndpoints/shop", "PATCH /onlineEndpoints/shop/deployments/blue"]
    assert cloud.run(shop(state="absent")).changes == ["delete shop"]


def test_a_variable_is_changed_and_removed_without_being_shown(cloud):
    cloud.hand_made(environmentVariables={"TOKEN": "old-secret", "SPARE": "x"})
    outcome = cloud.settles(shop(blue(environment_variables={"TOKEN": "new-secret", "SPARE": None})))
    assert "TOKEN" in outcome.diffs[0]["after"]
    assert "-secret" not in repr(outcome)
    variables = cloud.live("blue")["properties"]["environmentVariables"]
    assert (variables["TOKEN"], "SPARE" in variables) == ("new-secret", False)


def test_a_setting_that_the_service_ignores_fails_once_and_is_then_remembered(cloud):
    cloud.hand_made(kubernetes=True)
    cloud.azure.endpoints.during_operation = lambda new: new["properties"]["requestSettings"].update(
        requestTimeout="PT5S"
    )
    declared = shop(blue(request_settings={"request_timeout_ms": 16000}))
    assert "did not keep requestSettings.requestTimeout" in cloud.fails(declared)
    assert "failed before" in cloud.refuses(declared)
    cloud.azure.endpoints.during_operation = lambda _resource: None
    assert cloud.run(declared, retry=True).changes


def test_a_failed_deployment_gets_no_traffic_and_holds_no_other_endpoint_back(cloud):
    cloud.run(shop(blue(**REGISTERED), traffic={"blue": 100}))
    endpoints = cloud.azure.endpoints
    endpoints.during_operation = lambda resource: CRASH if resource["name"] == "green" else None
    endpoints.logs[f"{cloud.live()['id']}/deployments/green"] = lambda: "early\n" + "late\n" * 30
    declared = shop(GREEN, traffic={"green": 100})
    message = cloud.fails(declared, {"name": "other"})
    assert all(words in message for words in ("ResourceNotReady", "quota for 4 cores", "log:\nlate"))
    assert "early" not in message
    assert cloud.azure.writes[-1] == "PUT /onlineEndpoints/other"
    assert "ResourceNotReady" in cloud.refuses(declared)
    assert "has failed" in cloud.refuses(shop(traffic={"green": 100}))
    assert cloud.live()["properties"]["traffic"]["blue"] == 100
    with pytest.raises(RefusalError, match="green is in the state Failed: ResourceNotReady"):
        verify(parse_endpoints([declared]), cloud.connect())

    endpoints.during_operation = lambda _resource: None
    assert cloud.run(declared, retry=True).changes[-1] == "update shop: traffic"


def test_a_lack_of_quota_is_unwrapped(cloud):
    cloud.azure.endpoints.quota_cores = 6
    message = cloud.fails(shop(blue(**{**REGISTERED, "instance_type": "Standard_DS3_v2"})))
    assert "VmSize: Not enough quota available" in message
    assert "needs quota for 8 cores" in message
    assert "{" not in message


def test_a_nested_error_with_single_braces_is_unwrapped_too(cloud):
    cloud.hand_made(kubernetes=True)
    detail = {"message": "Validation: " + json.dumps({"errors": {"LivenessProbe.Timeout": ["Too long."]}})}
    refuse_puts(cloud, account.ServiceError(400, "BadRequest", "The request is invalid.", [detail]))
    assert "LivenessProbe.Timeout: Too long." in cloud.fails(shop(blue(**concurrency(2))))


def test_an_endpoint_that_is_still_updating_is_waited_for_within_the_time_limit(cloud):
    cloud.hand_made()
    busy = account.invalid("", "Cannot create a deployment in endpoint shop because it is in Updating state.")
    refuse_puts(cloud, busy, busy)
    assert cloud.run(shop(blue(**concurrency(2)))).changes
    refuse_puts(cloud, *[busy] * 100)
    assert "Timed out after 0.2 s" in cloud.fails(shop(blue(**concurrency(3))), timeout=0.2)


def test_a_404_from_a_put_is_an_error(cloud):
    refuse_puts(cloud, account.not_found("shop"))
    assert "PUT shop with HTTP 404" in cloud.fails(shop())
    assert cloud.azure.writes == ["PUT /onlineEndpoints/shop"]


def test_the_next_run_finishes_a_rollout_that_timed_out(cloud):
    cloud.run(shop())
    released = threading.Event()
    cloud.azure.endpoints.during_operation = lambda _resource: released.wait(300) and None
    declared = shop(GREEN, traffic={"green": 100})
    assert "The operation continues in Azure" in cloud.fails(declared, timeout=0.2)
    assert cloud.run(declared, check=True).warnings == [
        "shop/green is still in the state Creating. Wait for Azure to finish, and run again."
    ]
    cloud.azure.intercept = lambda request: released.set() if "/deployments/green" in request.target else None
    assert cloud.run(declared).changes == ["update shop: traffic"]


def test_a_failed_read_is_not_taken_for_a_missing_endpoint(cloud):
    forbidden = account.ServiceError(403, "AuthorizationFailed", "No access.").response
    cloud.azure.intercept = lambda request: forbidden if "onlineEndpoints" in request.target else None
    assert "AuthorizationFailed" in cloud.refuses(shop())


def test_verify_names_the_broken_link(cloud):
    cloud.hand_made()
    for declared, words in (
        (shop(blue(**concurrency(2))), "Run the role, which will update shop/blue"),
        (shop(blue(gate={"callers": 9, "request": {}})), "shop/blue scoring: 1 of 1 requests got 404"),
    ):
        with pytest.raises(RefusalError, match=words):
            verify(parse_endpoints([declared]), cloud.connect())
    cloud.live()["properties"]["traffic"] = {}
    with pytest.raises(RefusalError, match="No deployment has traffic"):
        verify(parse_endpoints([shop()]), cloud.connect())


def test_a_deployment_keeps_its_instances_until_its_traffic_has_left(cloud):
    cloud.run(shop(blue(**REGISTERED, instance_count=5), traffic={"blue": 100}))
    cloud.azure.endpoints.during_operation = lambda resource: CRASH if resource["name"] == "green" else None
    declared = shop(blue(instance_count=1), GREEN, traffic={"blue": 10, "green": 90})
    cloud.fails(declared)
    assert cloud.live("blue")["sku"]["capacity"] == 5
    cloud.azure.endpoints.during_operation = lambda _resource: None
    assert [change.split(" (")[0] for change in cloud.run(declared, retry=True).changes] == [
        "repair shop/green",
        "update shop: traffic",
        "update shop/blue: sku.capacity",
    ]


def test_a_gate_checks_the_instances_that_will_get_the_traffic(cloud):
    cloud.hand_made()
    cloud.hand_made("green", instances=3)
    green = {"name": "green", "instance_count": 1, "gate": {"callers": 1, "request": {}}}
    changes = cloud.run(shop(green, traffic={"green": 100}, adopt=True), check=True).changes
    assert "sku.capacity" in changes[changes.index("load-check shop/green") - 1]


def test_tuning_does_not_move_a_registrys_label(cloud):
    environment = "azureml://registries/azureml/environments/sklearn"
    cloud.hand_made(environmentId=f"{environment}/versions/5")
    cloud.settles(shop(blue(environment=f"{environment}/labels/latest", **concurrency(2))))
    assert cloud.live("blue")["properties"]["environmentId"] == f"{environment}/versions/5"


@pytest.mark.parametrize("on_endpoint", [True, False])
@pytest.mark.parametrize("exists", [True, False])
def test_a_tag_that_would_disown_what_is_ours_is_refused(cloud, on_endpoint, exists):
    if exists:
        cloud.run(shop(blue(**REGISTERED)))
    tags = {"tags": {"managed-by": "platform"}}
    assert "tags.managed-by" in cloud.refuses(shop(**tags) if on_endpoint else shop(blue(**REGISTERED, **tags)))


def test_a_log_is_masked_whatever_a_variable_is_called_and_when_one_holds_another(cloud):
    variables = {"AML_KEY": "first-secret", "HOST": "db.example.com", "URL": "db.example.com?second-secret"}
    live = cloud.hand_made(environmentVariables=variables)
    path = cloud.connect().workspace.path("shop", "blue")
    cloud.azure.endpoints.logs[path] = lambda: " ".join([*variables.values(), "score.py"])
    assert cloud.connect().log_tail(path, 30, live) == "$AML_KEY $HOST $URL score.py"


def test_a_failed_change_of_a_secret_shows_neither_the_old_nor_the_new_one(cloud):
    cloud.hand_made(environmentVariables={"TOKEN": "old-secret"})
    cloud.azure.endpoints.during_operation = lambda _resource: CRASH
    cloud.azure.endpoints.logs[cloud.connect().workspace.path("shop", "blue")] = lambda: "old-secret new-secret"
    message = cloud.fails(shop(blue(environment_variables={"TOKEN": "new-secret"})))
    assert ("log:\n******** $TOKEN\n" in message, "-secret" in message) == (True, False)
