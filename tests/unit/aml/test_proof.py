"""No caller meets an unproven change, and capacity comes before the traffic and goes after it."""

import copy
import json

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import proof
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.verify import verify

from lab.azure import account
from tests.playbooks import ROOT
from tests.unit.aml.support import LOAD, REGISTERED, blue, concurrency, shop
from tests.unit.aml.world import BROKEN, GATE, Killed, gated

COPY = proof.name_for("blue")
ALL_ON_BLUE = {"traffic": {"blue": 100}}


def sized(name, clients, model="1", **load):
    return gated(name, model, load={**LOAD, "concurrent_clients": clients, **load}, server="azureml", max_instances=20)


def verbs(outcome):
    return [" ".join(change.split()[:2]).rstrip(":,") for change in outcome.changes]


def test_a_change_is_proved_on_one_instance_and_then_made(world):
    gate = {**GATE, "callers": 10, "requests": 20}
    world.run(shop(gated("blue", instance_count=5, gate=gate, tags={"team": "ads"}), **ALL_ON_BLUE))
    world.live("blue")["properties"]["ofTomorrow"] = "kept"
    copies = []
    world.after_write = lambda: copies.append(copy.deepcopy(world.live(COPY))) if COPY in world.deployments else None
    changed = shop(gated("blue", "2", instance_count=5, gate=gate))
    planned = verbs(world.run(changed, check=True))
    assert world.azure.writes == []
    outcome = world.settles(changed)
    assert verbs(outcome) == planned
    assert planned == [f"create shop/{COPY}", f"load-check shop/{COPY}", f"delete shop/{COPY}", "update shop/blue"]
    assert "4 of 4 requests served to 2 caller(s)" in outcome.changes[1]
    assert outcome.changes[1].endswith("every answer right")
    made = copies[0]
    assert (made["sku"]["capacity"], made["properties"]["ofTomorrow"], made["tags"]["team"]) == (1, "kept", "ads")
    assert made["properties"]["environmentVariables"]["AZUREML_MODEL_DIR"].endswith("/model/2")
    assert (world.deployments, world.serving["blue"].model, world.splits()) == (["blue"], "2", [{"blue": 100}])


@pytest.mark.parametrize("model", BROKEN)
def test_no_caller_meets_a_broken_change_and_it_is_not_tried_again(world, model):
    world.run(good := shop(gated("blue"), **ALL_ON_BLUE))
    before = copy.deepcopy(world.live("blue"))
    assert "shop/blue was not changed" in world.fails(broken := shop(gated("blue", model, instance_count=2)))
    assert (world.live("blue"), world.deployments, world.models_that_callers_met()) == (before, ["blue"], {"1"})
    assert "failed before" in world.refuses(broken)
    assert world.run(good).changes == []
    assert "failed before" not in world.fails(broken, retry=True)


def test_new_code_is_uploaded_once_and_its_failure_is_known_by_its_content(world, sample):
    declared = shop(blue(file=str(sample), gate=GATE), **ALL_ON_BLUE)
    world.run(declared)
    script = sample.parent / "code/score.py"
    script.write_text("def run(data): raise ValueError")
    world.fails_operation = lambda resource: resource["properties"]["provisioningState"] == "Creating"
    assert "failed on a temporary deployment" in world.fails(declared)
    assert "failed before" in world.refuses(declared)
    script.write_text("def run(data): return [14]")
    world.fails_operation = lambda _resource: False
    assert verbs(world.settles(declared))[:2] == ["upload the", f"create shop/{COPY}"]


@pytest.mark.parametrize(
    ("change", "is_proved"),
    [
        ({"environment": "azureml:env:2"}, True),
        ({"environment_variables": {"STORE": "other"}}, True),
        ({"readiness_probe": {"timeout": 1}}, True),
        ({"request_settings": {"request_timeout_ms": 100}}, True),
        ({"request_settings": {"request_timeout_ms": 9000}}, False),
        ({"environment_variables": {"WORKER_COUNT": 2}, **concurrency(2), "instance_count": 2}, False),
        ({"description": "new", "tags": {"a": "b"}}, False),
        ({"environment": "azureml:env:2", "prove": False}, False),
    ],
)
def test_whatever_could_break_an_answer_is_proved(world, change, is_proved):
    world.register("environments", "env", "2")
    world.run(shop(gated("blue"), **ALL_ON_BLUE))
    outcome = world.run(shop(gated("blue", **change)), check=True)
    assert (f"create shop/{COPY}" in verbs(outcome), outcome.warnings) == (is_proved, [])


def test_without_a_gate_the_change_is_made_with_a_warning(world):
    world.run(shop(blue(**REGISTERED), **ALL_ON_BLUE))
    [warning] = world.run(shop(gated("blue", "2", gate=None))).warnings
    assert "callers are the first to meet its new model" in warning


def test_without_quota_for_the_proof_the_run_is_refused_until_there_is(world):
    world.azure.endpoints.quota_cores = 7
    world.run(shop(gated("blue"), **ALL_ON_BLUE))
    message = world.fails(changed := shop(gated("blue", "2")))
    assert all(words in message for words in ("no quota for the temporary", "quota for 4 cores", "prove: false"))
    assert (world.deployments, world.serving["blue"].model) == (["blue"], "1")
    world.azure.endpoints.quota_cores = 8
    assert verbs(world.run(changed))[-1] == "update shop/blue"


def test_a_proved_change_that_azure_refuses_is_not_proved_on_every_run(world):
    world.run(shop(gated("blue"), **ALL_ON_BLUE))
    refusal = account.invalid("Model", "No.").response
    world.before_write = lambda: (
        refusal if f"DELETE /onlineEndpoints/shop/deployments/{COPY}" in world.azure.writes else None
    )
    assert "Model: No." in world.fails(changed := shop(gated("blue", "2")))
    assert "failed before" in world.refuses(changed)


def test_the_proof_of_a_killed_run_is_deleted_also_after_a_revert(world):
    world.run(good := shop(gated("blue"), **ALL_ON_BLUE))

    def kill():
        raise Killed

    world.after_write = kill
    with pytest.raises(Killed):
        world.run(shop(gated("blue", "2")))
    world.after_write = lambda: None
    assert world.settles(good).changes == [f"delete shop/{COPY}"]


def test_somebody_elses_deployment_with_the_proofs_name_is_left_alone(world):
    world.run(shop(gated("blue"), **ALL_ON_BLUE))
    world.hand_made(COPY)
    assert "another deployment has it" in world.refuses(shop(gated("blue", "2")))


def test_blue_is_untouched_when_green_fails_its_gate(world):
    world.run(shop(sized("blue", 20), **ALL_ON_BLUE))
    before = copy.deepcopy(world.live("blue"))
    shares = {"blue": 10, "green": 90}
    assert "green failed its gate" in world.fails(shop(sized("blue", 2), sized("green", 18, "raises"), traffic=shares))
    assert (world.live("blue"), world.serving["blue"].workers, world.traffic) == (before, 10, {"blue": 100})
    outcome = world.settles(shop(sized("blue", 2), sized("green", 18, "2"), traffic=shares))
    assert verbs(outcome) == ["update shop/green", "load-check shop/green", "update shop", "update shop/blue"]


def test_of_a_mixed_change_the_gain_comes_before_the_traffic_moves_and_the_loss_after(world):
    world.run(shop(sized("blue", 8, workers_per_instance=4), sized("green", 20), **ALL_ON_BLUE))
    world.history.clear()
    world.settles(shop(sized("blue", 4, workers_per_instance=1), sized("green", 20), traffic={"blue": 50, "green": 50}))
    states = [(traffic["blue"], now["blue"].workers, now["blue"].instances) for traffic, now in world.history]
    assert states == [(100, 4, 2), (50, 4, 2), (50, 1, 2)]


def test_a_deployment_with_traffic_is_gated_with_the_callers_that_it_is_to_gain(world):
    green = gated("green", gate={**GATE, "callers": 10, "requests": 10})
    world.run(shop(gated("blue"), green, traffic={"blue": 70, "green": 30}))
    assert "7 of 7 requests served to 7" in world.run(shop(green, traffic={"green": 100})).changes[0]


def test_an_answer_that_reports_an_error_keeps_the_old_deployment(world):
    world.run(shop(gated("blue"), **ALL_ON_BLUE))
    message = world.fails(shop(blue(state="absent"), gated("green", "wrong"), traffic={"green": 100}))
    assert "1 of 1 answers are not the answer that is expected" in message
    assert "The first of them is: [15]" in message
    assert (world.traffic, world.deployments) == ({"blue": 100}, ["blue", "green"])


def test_the_example_inventory_takes_nothing_from_a_hand_made_deployment(world):
    example = yaml.safe_load((ROOT / "inventories/example/group_vars/aml_workspaces/aml_endpoint.yml").read_text())
    declared = {**example["aml_endpoint_endpoints"][0], "name": "shop"}
    world.hand_made(instances=6)
    assert "adopt: true" in world.settles(declared).warnings[0]
    assert world.serving["blue"].instances == 6
    world.settles({**declared, "adopt": True})
    assert world.serving["blue"].instances == 1


@pytest.mark.parametrize(
    "less",
    [
        {"instance_count": 1},
        concurrency(2),
        {"environment_variables": {"WORKER_COUNT": 2}},
        {"environment_variables": {"WORKER_COUNT": None}},
        {"load": {**LOAD, "concurrent_clients": 2}, "max_instances": 1},
    ],
)
def test_what_is_not_ours_loses_no_capacity(world, less):
    settings = {"maxConcurrentRequestsPerInstance": 16, "requestTimeout": "PT1M"}
    world.hand_made(instances=6, environmentVariables={"WORKER_COUNT": "8"}, requestSettings=settings)
    outcome = world.run(shop(blue(**less)))
    assert (world.azure.writes, "adopt: true" in " ".join(outcome.warnings)) == ([], True)


def test_instances_that_somebody_adds_during_the_run_are_not_taken_away(world):
    world.hand_made()
    world.hand_made("green")
    world.after_write = lambda: world.scale("green", 6)
    world.run(shop(blue(instance_count=2), {"name": "green", "instance_count": 2}))
    assert world.azure.writes == ["PATCH /onlineEndpoints/shop/deployments/blue"]


def test_traffic_for_a_deployment_far_smaller_than_the_old_one_is_warned_of(world):
    world.run(shop(sized("blue", 20), **ALL_ON_BLUE))
    [warning] = world.run(shop(blue(state="absent"), gated("green"), traffic={"green": 100}), check=True).warnings
    assert "handles only 1 request(s) at once, where the endpoint now handles 10" in warning


def test_a_deployment_that_a_revert_left_behind_is_named_on_every_run(world):
    world.run(reverted := shop(gated("blue"), **ALL_ON_BLUE))
    world.run(shop(gated("blue"), gated("green"), traffic={"blue": 90, "green": 10}))
    world.hand_made("theirs")
    for outcome in (world.run(reverted), world.run(reverted), verify(parse_endpoints([reverted]), world.connect())):
        [warning] = outcome.warnings
        assert "still billed. To delete it, add {name: green, state: absent}" in warning


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"name": "bad", "trafic": {}}, "bad: endpoints[0].trafic is not a setting"),
        ({"file": "/nowhere.yml"}, "/nowhere.yml"),
        ({"name": "bad", "deployments": [gated("blue", gate={"callers": 1, "request_file": "/lost"})]}, "/lost"),
        ({"name": "bad", "deployments": [gated("blue", "unknown")]}, "bad: azureml:model:unknown"),
        ({"name": "bad", "deployments": [blue()]}, "bad/blue does not exist"),
        ({"name": "denied"}, "AuthorizationFailed"),
    ],
)
def test_one_endpoints_refusal_does_not_stop_anothers_rollback(world, bad, words):
    world.run(shop(gated("blue"), gated("green"), traffic={"green": 100}))
    denied = account.ServiceError(403, "AuthorizationFailed", "No access.").response
    world.azure.intercept = lambda request: denied if "/denied" in request.target else None
    assert words in world.fails(bad, shop(gated("blue"), **ALL_ON_BLUE))
    assert world.azure.writes == ["PUT /onlineEndpoints/shop"]
    assert world.traffic == {"blue": 100}


@pytest.mark.parametrize("has_traffic", [True, False])
def test_a_deployment_that_has_failed_does_not_stop_a_rollback(world, has_traffic):
    deployments = gated("blue"), gated("green"), gated("red")
    world.run(shop(*deployments, traffic={"green": 100}))
    world.live("green" if has_traffic else "red")["properties"]["provisioningState"] = "Failed"
    assert "is in the state Failed" in world.fails(shop(*deployments, **ALL_ON_BLUE))
    assert world.traffic == {"blue": 100}


def test_an_endpoint_that_is_listed_twice_is_refused_although_one_entry_is_valid(world):
    assert "has the name twice 2 times" in world.fails({"name": "twice"}, {"name": "Twice", "x": 1}, shop())
    assert world.azure.writes == ["PUT /onlineEndpoints/shop"]


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (shop(blue(egress_public_network_access="disabled")), "cannot change the egress_public_network_access"),
        (shop(blue(properties={"a": "2"})), "cannot change properties.a of shop/blue"),
        (shop(blue(properties={"a": None})), "cannot remove properties.a of shop/blue"),
        (shop(properties={"a": "2"}), "cannot change properties.a of shop"),
        (shop(properties={"a": None}), "cannot remove properties.a of shop"),
        ({"name": "new", "compute": "aks", "auth_mode": "aad_token"}, "cannot have auth_mode aad_token"),
        ({"name": "new", "compute": "aks", "canary": {}}, "no metrics of a Kubernetes endpoint"),
    ],
)
def test_what_azure_forbids_is_refused_in_the_plan(world, declared, words):
    world.run(shop(blue(**REGISTERED, properties={"a": "1"}), properties={"a": "1"}))
    assert words in world.refuses(declared, check=True)


def test_properties_can_be_added(world):
    world.run(shop(blue(**REGISTERED, properties={"a": "1"}), properties={"a": "1"}))
    assert len(world.settles(shop(blue(properties={"b": "2", "c": None}), properties={"b": "2"})).changes) == 2


def test_on_kubernetes_an_autoscaled_deployment_is_proved_and_can_get_a_fixed_count(world):
    scale = {"type": "target_utilization", "min_instances": 3, "max_instances": 5}
    world.run(shop(gated("blue", scale_settings=scale), compute="aks", **ALL_ON_BLUE))
    assert f"load-check shop/{COPY}" in verbs(world.settles(shop(gated("blue", "2", scale_settings=scale))))
    world.settles(shop(gated("blue", "2", scale_settings={"type": "default"})))
    assert world.live("blue")["sku"]["capacity"] == 3
    assert "minInstances" not in json.dumps(world.live("blue"))
