import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.mlfleet.ops.plugins.filter.aml_sizing import aml_sizing
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.aml.support import LOAD, blue, concurrency, shop


def test_a_model_that_waits_fits_one_instance():
    assert aml_sizing(LOAD, cores=2, memory_gib=7) == {
        "request_settings": {"max_concurrent_requests_per_instance": 25, "request_timeout_ms": 5000},
        "worker_count": 25,
        "instance_count": 1,
        "predicted": {"requests_per_second": 50, "p95_seconds": 1},
        "quota_cores": 4,
    }


@pytest.mark.parametrize(
    ("changes", "workers", "instances"),
    [
        ({"cpu_fraction": 1}, 2, 13),
        ({"model_memory_mib": 1000}, 4, 7),
        ({"allow_waiting": False}, 25, 2),
        ({"workers_per_instance": 10}, 10, 3),
        ({"concurrent_clients": None, "requests_per_second": 1.4}, 3, 1),
        ({"concurrent_clients": None, "requests_per_second": 10}, 9, 1),
    ],
)
def test_cores_memory_and_the_kind_of_load_decide(changes, workers, instances):
    sizing = aml_sizing({**LOAD, **changes}, cores=2, memory_gib=7)
    assert (sizing["worker_count"], sizing["instance_count"]) == (workers, instances)


@given(st.integers(1, 100_000), st.floats(0.01, 60), st.integers(1, 96))
def test_callers_get_room_and_time_and_no_worker_is_spare(clients, seconds, cores):
    load = {"seconds_per_request": seconds, "concurrent_clients": clients, "model_memory_mib": 100}
    sizing = aml_sizing(load, cores=cores, memory_gib=400)
    workers, instances = sizing["worker_count"], sizing["instance_count"]
    assert workers <= cores
    assert 2 * workers * instances >= clients > 2 * (workers - 1) * instances
    assert clients > 2 * cores * (instances - 1)
    assert 1000 * sizing["predicted"]["p95_seconds"] <= sizing["request_settings"]["request_timeout_ms"] <= 180_000


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"concurent_clients": 5}, "did you mean concurrent_clients"),
        ({"requests_per_second": 5}, "exactly one of concurrent_clients and"),
        ({"seconds_per_request": 0}, "seconds_per_request is 0"),
        ({"seconds_per_request": "500ms"}, "load.seconds_per_request is '500ms'"),
        ({"seconds_per_request": 100}, "allow_waiting: false"),
        ({"seconds_per_request": 200}, "batch endpoint"),
        ({"concurrent_clients": 10**9}, "from 1 to 100000"),
        ({"model_memory_mib": 9000}, "Choose a larger instance_type"),
    ],
)
def test_a_bad_load_is_named(changes, words):
    with pytest.raises(AnsibleFilterError, match=words):
        aml_sizing({**LOAD, **changes}, cores=2, memory_gib=7)


def test_a_load_sets_workers_with_concurrency_and_a_timeout_that_covers_the_queue(cloud):
    cloud.hand_made(environmentVariables={"OWN": "kept"})
    outcome = cloud.settles(shop(blue(load={**LOAD, "seconds_per_request": 4})))
    properties = cloud.live("blue")["properties"]
    assert properties["environmentVariables"].items() >= {"WORKER_COUNT": "25", "OWN": "kept"}.items()
    assert properties["requestSettings"]["maxConcurrentRequestsPerInstance"] == 25
    assert properties["requestSettings"]["requestTimeout"] == "PT12S"
    assert "liveness_probe.timeout" in outcome.warnings[0]


def test_a_load_buys_instances_only_up_to_max_instances(cloud):
    cloud.hand_made(instances=2)
    busy = {**LOAD, "cpu_fraction": 1}
    assert "needs 13 instances of 2 workers, but the limit is 2. Set max_instances: 13" in cloud.refuses(
        shop(blue(load=busy))
    )
    outcome = cloud.run(shop(blue(load=busy, max_instances=20)))
    assert [write.split()[0] for write in cloud.azure.writes] == ["PATCH", "PUT"]
    assert cloud.live("blue")["sku"]["capacity"] == 13
    assert "needs quota for 32 cores" in outcome.changes[0]


def test_a_load_gives_instances_back_only_when_the_count_is_its_to_size(cloud):
    cloud.hand_made(instances=3, requestSettings={"requestTimeout": "PT1M30S"})
    cloud.run(shop(blue(load=LOAD)))
    assert cloud.live("blue")["sku"]["capacity"] == 3
    assert cloud.live("blue")["properties"]["requestSettings"]["requestTimeout"] == "PT1M30S"
    cloud.settles(shop(blue(load=LOAD, max_instances=3), adopt=True))
    assert cloud.live("blue")["sku"]["capacity"] == 1


def test_an_autoscalers_minimum_must_carry_the_load(cloud):
    scale = {"scaleType": "TargetUtilization", "minInstances": 1, "maxInstances": 9}
    resources = {"containerResourceLimits": {"cpu": "500m", "memory": "2Gi"}}
    cloud.hand_made(kubernetes=True, scaleSettings=scale, containerResourceRequirements=resources)
    assert "Set scale_settings.min_instances: 5" in cloud.refuses(shop(blue(load=LOAD, max_instances=9)))


def test_concurrency_beyond_the_workers_is_called_out_on_every_run(cloud):
    cloud.hand_made()
    for _run in range(2):
        assert "per_instance is 50, but WORKER_COUNT is 1" in cloud.run(shop(blue(**concurrency(50)))).warnings[0]
    assert cloud.run(shop(blue(environment_variables={"WORKER_COUNT": 50}))).warnings == []


def test_workers_are_not_assumed_of_a_custom_image(cloud):
    cloud.hand_made(environmentId=cloud.register("environments", "own", inferenceConfig={"scoringRoute": {"port": 1}}))
    assert "workers_per_instance" in cloud.refuses(shop(blue(load=LOAD)))
    assert "the rest wait in a queue" in cloud.run(shop(blue(**concurrency(9))), check=True).warnings[0]
    cloud.settles(shop(blue(load={**LOAD, "workers_per_instance": 32})))
    assert "WORKER_COUNT" not in cloud.live("blue")["properties"]["environmentVariables"]


def test_prompt_flow_has_its_own_worker_variable(cloud):
    cloud.hand_made(environmentVariables={"PRT_CONFIG_OVERRIDE": "x"})
    cloud.settles(shop(blue(load=LOAD, max_instances=9)))
    assert cloud.live("blue")["properties"]["environmentVariables"]["PROMPTFLOW_WORKER_NUM"] == "4"


def test_a_gpu_needs_its_workers_named_and_an_a100_needs_no_reserve(cloud):
    cloud.hand_made(instanceType="Standard_NC24ads_A100_v4")
    assert "fit on the GPU" in cloud.refuses(shop(blue(load=LOAD)))
    outcome = cloud.run(shop(blue(load={**LOAD, "workers_per_instance": 25})), check=True)
    assert outcome.details["capacity"]["shop"]["blue"]["quota_cores"] == 24


def test_documented_quotas_only_warn(cloud):
    cloud.hand_made(instances=60)
    outcome = cloud.run(shop(blue(load={**LOAD, "concurrent_clients": 600})), check=True)
    assert ["500 requests a second" in outcome.warnings[0], "50 instances" in outcome.warnings[1]] == [True, True]


@pytest.mark.parametrize(
    ("made", "longest"),
    [({}, 180_000), ({"kubernetes": True}, 300_000), ({"environmentVariables": {"PRT_CONFIG_OVERRIDE": ""}}, 300_000)],
)
def test_the_longest_timeout_depends_on_the_kind(cloud, made, longest):
    cloud.hand_made(**made)
    assert f"1 to {longest}" in cloud.refuses(shop(blue(request_settings={"request_timeout_ms": longest + 1})))
    outcome = cloud.settles(shop(blue(request_settings={"request_timeout_ms": longest})))
    assert any("over 150000" in warning for warning in outcome.warnings) == ("kubernetes" in made)


@pytest.mark.parametrize(("kubernetes", "kept"), [(False, "PT0S"), (True, "PT2.5S")])
def test_the_queue_wait_counts_only_on_kubernetes(cloud, kubernetes, kept):
    cloud.hand_made(kubernetes=kubernetes)
    outcome = cloud.settles(shop(blue(request_settings={"max_queue_wait_ms": 2500})))
    assert cloud.live("blue")["properties"]["requestSettings"]["maxQueueWait"] == kept
    assert any("deprecated" in warning for warning in outcome.warnings) != kubernetes


def test_the_prediction_is_for_the_instances_that_stay(cloud):
    cloud.hand_made(instances=3)
    details = cloud.run(shop(blue(load=LOAD)), check=True).details
    assert details["summary"] == [
        "shop/blue has 3 instance(s). With 25 worker(s) on each and a timeout of 5000 ms, it should serve "
        "100 requests a second, 95% within 0.5 s. It needs quota for 8 cores."
    ]
    report = details["capacity"]["shop"]["blue"]
    assert (report["instance_count"], report["worker_count"]) == (3, 25)
    assert report["predicted"] == {"requests_per_second": 100, "p95_seconds": 0.5}


def test_concurrency_beyond_prompt_flows_workers_is_called_out(cloud):
    cloud.hand_made(environmentVariables={"PRT_CONFIG_OVERRIDE": "x"})
    assert "PROMPTFLOW_WORKER_NUM" in cloud.run(shop(blue(**concurrency(50))), check=True).warnings[0]
    enough = {"PROMPTFLOW_WORKER_NUM": 4, "PROMPTFLOW_WORKER_THREADS": 13}
    assert cloud.run(shop(blue(**concurrency(50), environment_variables=enough)), check=True).warnings == []
