"""Sizes that were once wrong, and what becomes of a deployment that runs with them."""

import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.mlfleet.ops.plugins.filter.aml_sizing import aml_sizing
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import capacity, sizing
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.capacity import Autoscaler, Platform
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import Deployment
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.documents import OWNER_TAG, combine, differences, patched
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.sizing import Machine
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.azure.account import WORKSPACE
from tests.unit.aml.support import blue, shop

DS2 = Platform("managed", "azureml", Machine(2, 7))
FLOW = Platform("managed", "promptflow", Machine(2, 7))
UNKNOWN = {"seconds_per_request": 0.5, "concurrent_clients": 50, "cpu_fraction": 0.05}
KNOWN = {**UNKNOWN, "model_memory_mib": 20}
RATE = {"seconds_per_request": 0.5, "requests_per_second": 6}
SCRIPTED = {"codeConfiguration": {"scoringScript": "score.py"}}


def running(workers=1, instances=1, timeout="PT5S", variable="WORKER_COUNT", **properties):
    request_settings = {"maxConcurrentRequestsPerInstance": workers, "requestTimeout": timeout}
    own = {"model": "m/1", "provisioningState": "Succeeded", "environmentVariables": {variable: str(workers)}}
    return {"sku": {"capacity": instances}, "properties": {**own, "requestSettings": request_settings, **properties}}


def plan(live, load, platform=DS2, definition=None, autoscaler=None, keep=False, **declared):
    deployment = parse(Deployment, {"name": "blue", "load": load, **declared}, "deployment")
    return capacity.plan(deployment, patched(live, {"properties": definition or {}}), platform, live, autoscaler, keep)


def shape(planned):
    return planned.report["worker_count"], planned.report["instance_count"]


def refusal(*arguments, **options):
    with pytest.raises(RefusalError) as caught:
        plan(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(("rate", "instances"), [(6, 4), (50, 17)])
def test_a_rate_is_sized_for_the_one_limit_of_the_deployment(rate, instances):
    load = {**RATE, "requests_per_second": rate}
    assert aml_sizing({**load, "model_memory_mib": 100}, cores=2, memory_gib=7)["instance_count"] == instances
    assert shape(plan(running(2), load, max_instances=100)) == (2, instances)


@pytest.mark.parametrize("live", [None, running(), running(4, 2), running(25, provisioningState="Failed")])
def test_an_unknown_model_size_is_asked_for_and_never_guessed(live):
    assert "Set load.model_memory_mib" in refusal(live, UNKNOWN, max_instances=50)
    assert shape(plan(live, {**UNKNOWN, "model_memory_mib": 1536}, max_instances=50)) == (3, 9)


def test_the_filter_asks_too_unless_one_worker_is_enough():
    with pytest.raises(AnsibleFilterError, match=r"mlfleet\.ops\.aml_measure"):
        aml_sizing(UNKNOWN, cores=2, memory_gib=7)
    assert aml_sizing({**UNKNOWN, "concurrent_clients": 2}, cores=2, memory_gib=7)["worker_count"] == 1


def test_workers_that_run_are_known_to_fit_only_for_that_model_and_that_number():
    live = running(25)
    assert shape(plan(live, UNKNOWN, definition=SCRIPTED)) == (25, 1)
    assert shape(plan(running(25, provisioningState="Failed"), UNKNOWN, definition=SCRIPTED)) == (25, 1)
    assert "model_memory_mib" in refusal(live, UNKNOWN, definition={"model": "m/2"})
    assert "model_memory_mib" in refusal(running(25, model=None), UNKNOWN, definition={"environmentId": "e/2"})
    assert "model_memory_mib" in refusal(live, {**UNKNOWN, "concurrent_clients": 60})
    assert shape(plan(running(5, 5), UNKNOWN)) == (5, 5)


def test_chosen_workers_must_fit_too():
    load = {**UNKNOWN, "model_memory_mib": 1536, "workers_per_instance": 25}
    assert "do not fit in 7 GiB" in refusal(running(), load)
    assert shape(plan(running(), load, environment_variables={"WORKER_PRELOAD": True})) == (25, 1)


# Each live deployment is as the first release left it.
@pytest.mark.parametrize(
    ("load", "declared", "live"),
    [
        (UNKNOWN, {"max_instances": 2}, running(25)),
        ({"seconds_per_request": 0.5, "concurrent_clients": 50}, {"max_instances": 20}, running(2, 13)),
        ({"seconds_per_request": 4, "concurrent_clients": 50}, {"instance_count": 13}, running(2, 13, "PT12S")),
        (
            {"seconds_per_request": 4, "concurrent_clients": 50},
            {"max_instances": 13, "request_settings": {"request_timeout_ms": 6000}},
            running(2, 13, "PT12S"),
        ),
        (RATE, {"max_instances": 10}, running(2, 10)),
        ({**RATE, "requests_per_second": 50}, {"max_instances": 100}, running(2, 78)),
        ({**RATE, "requests_per_second": 30, "cpu_fraction": 0.05}, {"instance_count": 3}, running(9, 3)),
        ({**RATE, "workers_per_instance": 2}, {"max_instances": 12}, running(2, 10)),
    ],
)
def test_an_unchanged_inventory_changes_nothing_after_the_upgrade(load, declared, live):
    assert differences(live, plan(live, load, **declared).patch) == {}


def test_a_run_keeps_what_the_first_release_sized_and_asks_before_it_adds_workers(cloud):
    cloud.hand_made(instances=10, **running(2, model=cloud.register("models", "model"))["properties"])
    cloud.live("blue")["tags"] = cloud.live()["tags"] = dict(OWNER_TAG)
    outcome = cloud.run(shop(blue(load=RATE, max_instances=10)))
    assert (outcome.changes, "set max_instances: 4." in outcome.warnings[0]) == ([], True)
    assert "model_memory_mib" in cloud.refuses(shop(blue(load=UNKNOWN, max_instances=10)))


def test_instances_that_a_rate_no_longer_needs_go_only_when_asked():
    live = running(2, 10)
    assert "set max_instances: 4." in plan(live, RATE, max_instances=10).warnings[0]
    assert shape(plan(live, {**RATE, "model_memory_mib": 20}, definition={"model": "m/2"}, max_instances=10)) == (2, 10)
    assert shape(plan(live, RATE, max_instances=4)) == (2, 4)
    assert shape(plan(live, {**RATE, "requests_per_second": 12}, max_instances=10)) == (2, 6)


@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("declared", [{}, {"max_instances": 3}, {"instance_count": 1}])
def test_an_autoscalers_count_stays(count, declared):
    live, load = running(2, count), {"seconds_per_request": 0.5, "concurrent_clients": 12}
    planned = plan(live, load, autoscaler=Autoscaler(1, 8, False, "theirs"), **declared)
    assert (differences(live, planned.patch), planned.report["instances_at_peak"]) == ({}, 3)
    assert [f"so {key} is not applied" in planned.warnings[0] for key in declared] == [True] * len(declared)


def test_an_autoscalers_maximum_must_carry_the_load_and_a_new_deployment_starts_ready():
    load = {**KNOWN, "cpu_fraction": 1}
    assert "setting theirs to 13" in plan(running(), load, autoscaler=Autoscaler(1, 8, False, "theirs")).warnings[0]
    assert "Set autoscale.max_instances: 13" in refusal(running(), load, autoscaler=Autoscaler(1, 8, True))
    assert shape(plan(None, load, autoscaler=Autoscaler(2, 20, True))) == (2, 13)


def test_what_is_not_ours_keeps_its_instances_and_the_workers_that_fit():
    planned = plan(running(30, 6), KNOWN, max_instances=2, keep=True)
    assert shape(planned) == (30, 6)
    assert ["adopt: true" in warning for warning in planned.warnings] == [True, True]
    assert shape(plan(running(25, 9), {**KNOWN, "model_memory_mib": 1536}, keep=True)) == (3, 9)


@pytest.mark.parametrize(
    ("properties", "model", "image", "server"),
    [
        ({"environmentId": WORKSPACE.replace("mlgroup", "promptflow-rg") + "/environments/e/versions/1"}, {}, "", ""),
        ({"environmentId": WORKSPACE.replace("testml", "promptflow") + "/environments/e/versions/1"}, {}, "", ""),
        ({"environmentId": f"{WORKSPACE}/environments/promptflow-tools/versions/1"}, {}, "", ""),
        ({}, {}, "promptflow.azurecr.io/sklearn:before-promptflow", ""),
        ({"environmentVariables": {"PROMPTFLOW_WORKER_NUM": "25"}}, {}, "", ""),
        ({"environmentVariables": {"PRT_CONFIG_OVERRIDE": None}}, {}, "", ""),
        ({}, {}, "mcr.microsoft.com/azureml/promptflow/promptflow-runtime:latest", "promptflow"),
        ({}, {}, "promptflow-runtime:1.2", "promptflow"),
        ({}, {"properties": {"azureml.promptflow.source_flow_id": "chat"}}, "", "promptflow"),
        ({"environmentVariables": {"PRT_CONFIG_OVERRIDE": "x"}}, {}, "", "promptflow"),
        ({"environmentVariables": {"PROMPTFLOW_WORKER_NUM": "4"}, "codeConfiguration": None}, {}, "", "promptflow"),
    ],
)
def test_prompt_flow_is_told_by_what_runs_and_never_by_a_name(properties, model, image, server):
    deployment = {"properties": {**SCRIPTED, **properties}}
    assert capacity.server_of(deployment, model, {"image": image}) == (server or "azureml")


@pytest.mark.parametrize(("threads", "workers", "instances"), [(1, 4, 7), (4, 13, 2), (10, 25, 1)])
def test_prompt_flow_gets_at_most_twice_the_cores_and_its_threads_count(threads, workers, instances):
    variables = {"PROMPTFLOW_WORKER_THREADS": threads}
    planned = plan(None, KNOWN, FLOW, max_instances=9, environment_variables=variables)
    assert shape(planned) == (workers, instances)
    assert planned.patch["properties"]["environmentVariables"]["PROMPTFLOW_WORKER_NUM"] == "4"


def test_a_flow_that_was_given_too_many_workers_is_refused_with_the_ways_out():
    live = running(25, variable="PROMPTFLOW_WORKER_NUM")
    assert "PROMPTFLOW_WORKER_THREADS" in refusal(live, UNKNOWN, FLOW, keep=True)
    assert "THREADS to 7" in refusal(live, {**UNKNOWN, "workers_per_instance": 25}, FLOW)
    assert aml_sizing(KNOWN, cores=2, memory_gib=7, kind="promptflow")["worker_count"] == 4


def test_a_kubernetes_container_is_sized_from_its_limits_or_the_user_is_asked():
    resources = {  # as Azure fills them in
        "containerResourceRequests": {"cpu": "0.1", "memory": "0.500Gi", "gpu": None},
        "containerResourceLimits": {"cpu": None, "memory": None, "gpu": None},
    }
    scale = {"scaleType": "TargetUtilization", "minInstances": 1, "maxInstances": 1}
    live = {"properties": running(scaleSettings=scale, containerResourceRequirements=resources)["properties"]}

    def platform(deployment):
        return Platform("kubernetes", "azureml", capacity.container_of(deployment))

    assert "Set cpu and memory in resources.limits, or load.workers_per_instance" in refusal(
        live, KNOWN, platform(live)
    )
    limits = {"containerResourceRequirements": {"containerResourceLimits": {"cpu": "4", "memory": "8Gi"}}}
    assert shape(plan(live, KNOWN, platform(combine(live, {"properties": limits})))) == (50, 1)
    sized_from_requests = running(25, 2, containerResourceRequirements=resources)
    assert (
        differences(sized_from_requests, plan(sized_from_requests, UNKNOWN, platform(live), max_instances=3).patch)
        == {}
    )


def test_a_count_that_kubernetes_ignores_is_called_out():
    live = running(scaleSettings={"scaleType": "TargetUtilization", "minInstances": 2})
    planned = plan(live, None, Platform("kubernetes", "azureml", None), instance_count=5)
    assert (planned.report["instance_count"], "instance_count has no effect" in planned.warnings[0]) == (2, True)


LOADS = st.builds(
    lambda common, demand: common | demand,
    st.fixed_dictionaries(
        {"seconds_per_request": st.sampled_from([0.05, 0.5, 4])},
        optional={"cpu_fraction": st.sampled_from([0.05, 0.3]), "model_memory_mib": st.sampled_from([20, 1536])},
    ),
    st.dictionaries(
        st.sampled_from(["concurrent_clients", "requests_per_second"]), st.integers(1, 60), min_size=1, max_size=1
    ),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    LOADS,
    st.builds(running, st.integers(1, 30), st.integers(1, 12)),
    st.fixed_dictionaries({}, optional={"max_instances": st.integers(3, 60), "instance_count": st.integers(1, 3)}),
    st.none() | st.builds(Autoscaler, st.integers(1, 3), st.integers(3, 30), st.booleans()),
    st.booleans(),
)
def test_any_plan_is_settled_and_has_no_worker_that_may_not_fit(load, live, declared, autoscaler, keep):
    options = {"autoscaler": autoscaler, "keep": keep, **declared}
    try:
        after = patched(live, plan(live, load, **options).patch)
    except RefusalError:
        return
    assert differences(after, plan(after, load, **options).patch) == {}
    before, workers = (capacity.processes_of(document, "azureml") for document in (live, after))
    assert workers <= before if "model_memory_mib" not in load else workers * load["model_memory_mib"] < 7168
    assert not (keep or autoscaler) or after["sku"]["capacity"] >= live["sku"]["capacity"]
    assert autoscaler or sizing.serves(sizing.Load(**load), workers, after["sku"]["capacity"])
