"""Azure Monitor: metrics, autoscale settings, alert rules, and the last hour in `verify`."""

import copy
import re
import time

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import autoscale, info, metrics
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.monitor import Monitored
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.verify import verify
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError, ServiceError
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.azure import account
from lab.web import Response
from tests.unit.aml.support import REGISTERED, blue, concurrency, shop

BLUE = f"{account.ENDPOINTS}/shop/deployments/blue"
RATE = {"seconds_per_request": 0.5, "requests_per_second": 6, "workers_per_instance": 2}
ON_CALL = {"action_group": "on-call"}
NOON = 1_767_268_800


def scaled(lowest=1, highest=8, load=RATE, **settings):
    return blue(load=load, autoscale={"min_instances": lowest, "max_instances": highest}, **settings)


def theirs(cloud, enabled=True, group="mlgroup"):
    profile = {"name": "p", "capacity": {"minimum": 1, "maximum": 8, "default": 1}, "rules": []}
    properties = {"enabled": enabled, "targetResourceUri": BLUE.upper(), "profiles": [profile]}
    path = f"{account.GROUP.replace('mlgroup', group)}/providers/Microsoft.Insights/autoscalesettings/by hand"
    return cloud.azure.monitor.put(path, {"location": "lab1", "properties": {**properties, "notifications": ["mail"]}})


def kept(cloud):
    return [len(cloud.azure.monitor.all(collection)) for collection in ("autoscalesettings", "metricalerts")]


def serve(cloud, minutes, per_minute, status=200, seconds=0.5, deployment="blue"):
    """Requests for so many minutes from the stand-in's last ones. Its clock then waits for their data."""
    lab = cloud.azure.endpoints.metrics
    start = lab.clock() // 60 * 60 - lab.delay
    for minute in range(minutes):
        lab.add_requests("shop", deployment, status, seconds, per_minute, at=start + 60 * minute)
    lab.clock = lambda: start + 60 * minutes + lab.delay


def test_requests_come_by_minute_and_late_and_no_data_is_not_zero(cloud):
    cloud.hand_made()
    lab, arm = cloud.azure.endpoints.metrics, cloud.connect()
    statuses = {200: 90, **dict.fromkeys(range(420, 432), 1)}  # more than the 10 series that Azure gives by default
    for status, count in statuses.items():
        lab.add_requests("shop", "blue", status, 2, count, at=NOON + 5)
    lab.add_requests("shop", "green", 424, at=NOON + 5)
    lab.add_requests("shop", "blue", 200, 0.25, at=NOON + 125)

    def read(now, deployment="blue"):
        lab.clock = lambda: NOON + now
        return metrics.requests(arm, "shop", deployment, NOON, NOON + 600)

    first = metrics.RequestMinute(NOON, NOON + 60, statuses, 2)
    assert (read(179), read(180)) == ([], [first])
    assert read(300) == [first, metrics.RequestMinute(NOON + 120, NOON + 180, {200: 1}, 0.25)]
    assert metrics.by_status(read(300, None))[424] == 2
    assert read(300, "it's") == []


def test_usage_is_the_mean_of_cpu_and_the_most_memory_in_the_minute_that_azure_states(cloud):
    cloud.hand_made()
    lab = cloud.azure.endpoints.metrics
    lab.minute = 0.5
    lab.add_usage(BLUE, "a", 20, 30, at=NOON + 0.6)
    lab.add_usage(BLUE, "b", 40, 50, at=NOON + 0.7)
    assert metrics.usage(cloud.connect(), "shop", "blue", NOON, NOON + 2) == [
        metrics.UsageMinute(NOON + 0.5, NOON + 1, 30, 50)
    ]


@pytest.mark.parametrize(
    "answer",
    [
        Response.json({"value": [{"errorCode": "Throttled", "errorMessage": "Try later", "timeseries": []}]}),
        account.MonitorError(400, "Throttled", "Try later").response,
    ],
)
def test_a_failed_query_is_not_taken_for_no_data(cloud, answer):
    arm = cloud.connect()
    cloud.azure.intercept = lambda _request: answer
    with pytest.raises(ServiceError, match="Throttled: Try later"):
        metrics.requests(arm, "shop", "blue", NOON, NOON + 60)


def test_the_autoscaler_follows_the_load_up_and_down_and_no_run_fights_it(cloud):
    declared = shop(scaled(**REGISTERED), traffic={"blue": 100})
    planned = cloud.run(declared, check=True).changes
    assert (cloud.azure.writes, cloud.settles(declared).changes) == ([], planned)
    assert planned[-1].startswith("create the autoscale setting of shop/blue: 1 to 8 instances")

    def count_after(per_minute):
        serve(cloud, 30, per_minute)
        for _pass in range(8):
            cloud.azure.monitor.scale_once()
        assert cloud.run(declared).changes == []
        return cloud.live("blue")["sku"]["capacity"]

    assert count_after(5) == 1
    assert 4 <= count_after(6 * 60) <= 7  # 4 instances serve this load, and the rest are its margin
    assert count_after(5) == 1


@settings(max_examples=25, deadline=None)
@given(st.floats(0.01, 20), st.integers(1, 40), st.integers(1, 100), st.integers(1, 20))
def test_an_instance_is_added_before_the_workers_are_full_and_is_not_removed_again(seconds, workers, callers, lowest):
    load = {"seconds_per_request": seconds, "concurrent_clients": callers, "workers_per_instance": workers}
    [endpoint] = parse_endpoints([shop(scaled(lowest, 100, load))])
    [write] = autoscale.plan(Monitored("/shop"), endpoint, endpoint.deployments[0], None, workers)
    busy, full, quiet = (
        rule["metricTrigger"]["threshold"] for rule in write.body["properties"]["profiles"][0]["rules"]
    )
    assert 0 < quiet * (lowest + 1) / lowest < busy < full <= 1.005 * 60 * workers / seconds


@pytest.mark.parametrize(
    ("group", "count", "declared"),
    [("mlgroup", 1, {}), ("mlgroup", 8, {"max_instances": 4}), ("other", 8, {"instance_count": 4})],
)
def test_somebody_elses_autoscaler_keeps_its_count(cloud, group, count, declared):
    cloud.hand_made(instances=count)
    before = copy.deepcopy(theirs(cloud, group=group))
    cloud.settles(shop(blue(load=RATE, **declared), adopt=True))
    assert (cloud.live("blue")["sku"]["capacity"], cloud.azure.monitor.all("autoscalesettings")) == (count, [before])


def test_a_disabled_setting_does_not_own_the_count_and_is_never_deleted(cloud):
    cloud.hand_made()
    theirs(cloud, enabled=False)
    cloud.run(shop(blue(instance_count=3), adopt=True))
    [shown] = info.deployments(cloud.connect(), "shop", None, 0)
    assert shown["instance_count"] == 3
    assert shown["autoscale"] == {
        "name": "by hand",
        "ours": False,
        "enabled": False,
        "min_instances": 1,
        "max_instances": 8,
    }
    cloud.run(shop(state="absent"))
    assert kept(cloud) == [1, 0]


@pytest.mark.parametrize("adopt", [False, True])
def test_a_hand_made_setting_is_never_replaced_so_that_no_revert_can_lose_it(cloud, adopt):
    cloud.hand_made()
    theirs(cloud)
    message = cloud.refuses(shop(scaled(), adopt=adopt))
    assert re.search("already has the autoscale setting by hand.*To hand over to the role", message)


def test_autoscale_takes_no_instance_from_somebody_elses_deployment(cloud):
    cloud.hand_made(instances=6)
    assert "Set autoscale.min_instances: 6" in cloud.refuses(shop(scaled(2)))
    cloud.run(shop(scaled(6)))
    cloud.live("blue")["sku"]["capacity"] = 8
    assert cloud.run(shop(scaled(6))).changes == []
    assert "Set autoscale.min_instances: 6" in cloud.refuses(shop(scaled(2)))


@pytest.mark.parametrize(
    ("then", "left"),
    [
        (shop(blue(load=RATE), alerts=ON_CALL), [0, 4]),
        (shop(scaled()), [1, 0]),
        (shop(), [0, 0]),
        (shop(blue(state="absent"), alerts=ON_CALL), [0, 4]),
        (shop(state="absent", alerts=ON_CALL), [0, 0]),
        ({"name": "shop-2"}, [1, 4]),
    ],
)
def test_ours_are_deleted_when_they_are_no_longer_declared(cloud, then, left):
    cloud.run(shop(scaled(**REGISTERED), alerts=ON_CALL))
    cloud.settles(then)
    assert kept(cloud) == left


def test_ours_are_deleted_after_somebody_else_deleted_the_endpoint(cloud):
    cloud.run(shop(scaled(**REGISTERED), alerts=ON_CALL))
    cloud.azure.endpoints.resources.clear()
    assert (len(cloud.run(shop(state="absent")).changes), kept(cloud)) == (5, [0, 0])


def test_each_alert_fires_for_its_own_cause(cloud):
    cloud.hand_made(instances=4)
    cloud.settles(shop(blue(load=RATE), alerts=ON_CALL))

    def firing(**requests):
        serve(cloud, 5, 20, **requests)
        return [name.removeprefix("shop-").rpartition("-")[0] for name in cloud.azure.monitor.firing()]

    assert firing(seconds=1) == []
    assert [firing(status=status) for status in (429, 408, 424)] == [["http-429"], ["http-408"], ["http-424"]]
    assert firing(seconds=1.5, deployment="green") == ["latency"]


def test_a_change_by_hand_is_reported_and_put_back(cloud):
    declared = shop(scaled(**REGISTERED), traffic={"blue": 100}, alerts={**ON_CALL, "max_p95_seconds": 3})
    cloud.run(declared)
    for collection in ("autoscalesettings", "metricalerts"):
        cloud.azure.monitor.all(collection)[-1]["properties"]["enabled"] = False
    with pytest.raises(RefusalError, match=r"update the alert rule shop-latency-\w+: above 3000 ms"):
        verify(parse_endpoints([declared]), cloud.connect())
    diffs = cloud.settles(declared).diffs
    assert [(diff["before"].split()[1], diff["after"].split()[1]) for diff in diffs] == [("false", "true")] * 2


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        (shop(scaled(3, 3)), "max_instances is 3"),
        (shop(scaled(0)), "min_instances is 0"),
        (shop(scaled(1, 2, **REGISTERED)), "autoscale.max_instances"),
        (shop(scaled(load=None)), "Add `load`"),
        (shop(alerts={}), "action_group is missing"),
        (shop(alerts={"action_group": "a/b"}), "or its whole ID"),
        (shop(alerts={"action_group": "on call?"}), "actionGroups/on call? does not exist"),
        (shop(alerts={**ON_CALL, "severity": 5}), "severity is 5"),
        (shop(alerts=ON_CALL, compute="azureml:aks"), "Kubernetes endpoint"),
        (shop(scaled(), compute="azureml:aks"), "Kubernetes endpoint"),
    ],
)
def test_a_mistake_is_refused_before_any_write(cloud, endpoint, words):
    assert words in cloud.refuses(endpoint)


def last_hour(cloud, *endpoints):
    outcome = verify(parse_endpoints(list(endpoints) or [shop()]), cloud.connect())
    return outcome.details["findings"][-1]["detail"], outcome.warnings


def test_verify_counts_the_last_hours_429s_and_fails_until_the_deployment_is_changed(cloud):
    cloud.hand_made()
    add, now = cloud.azure.endpoints.metrics.add_requests, time.time()
    add("shop", "blue", 429, count=500, at=now - 4000)
    assert "has no data" in last_hour(cloud)[0]
    add("shop", "blue", 200, count=1998, at=now - 900)
    add("shop", "blue", 424, at=now - 900)
    add("shop", "blue", 429, at=now - 900)
    assert last_hour(cloud) == ("1 of 2000 requests got HTTP 429 (0.1%), 1 got HTTP 424", [])
    add("shop", "blue", 429, count=500, at=now - 600)
    with pytest.raises(RefusalError, match=re.escape("blue is overloaded: 501 of 2500 requests got HTTP 429 (20.0%)")):
        last_hour(cloud)
    cloud.run(shop(blue(**concurrency(2))))
    assert last_hour(cloud)[1] == ["shop: In the last hour, 501 of 2500 requests got HTTP 429 (20.0%)."]


def test_verify_goes_on_after_an_endpoint_that_is_refused(cloud):
    cloud.hand_made()
    with pytest.raises(RefusalError) as caught:
        verify(parse_endpoints([{"name": "lost", "deployments": [blue()]}, shop()]), cloud.connect(), ["a typo"])
    findings = {finding["link"]: finding["ok"] for finding in caught.value.details["findings"]}
    assert findings.items() >= {"inventory": False, "lost": False, "shop": True}.items()
