"""Rollouts that meet a person, somebody else's autoscaler, or a part of Azure that does not answer."""

import pytest

from tests.unit.aml.support import LOAD, blue, shop
from tests.unit.aml.test_canary import AUTOSCALED, BEFORE, BLUE, CANARY, COPY, GREEN, TEN, minimums, to_green
from tests.unit.aml.test_monitor import ON_CALL, kept, theirs
from tests.unit.aml.world import gated

SIXTY = {"blue": 40, "green": 60}
FOUR_INSTANCES = AUTOSCALED["load"]


@pytest.fixture
def serving(world):
    world.run(BEFORE)
    world.wait(300)
    return world


@pytest.mark.parametrize("when", ["between pulls", "while waiting", "after the failure"])
def test_most_of_the_traffic_by_hand_does_not_make_a_canary_a_rollback(serving, when):
    declared = to_green("fragile")
    if when == "between pulls":
        serving.run(declared, wait=False)
        serving.move_by_hand(SIXTY)
    elif when == "while waiting":
        serving.while_waiting = lambda: serving.move_by_hand(SIXTY)
    assert "The canary of shop failed" in serving.fails(declared)
    if when == "after the failure":
        serving.move_by_hand(SIXTY)
    serving.while_waiting = lambda: None
    assert "failed before" in serving.refuses(declared)
    assert "live requests failed" in serving.fails(to_green("fragile", min_requests=5))
    assert (serving.traffic, serving.deployments) == (SIXTY, ["blue", "green"])
    assert serving.run(BEFORE).changes == ["update shop: traffic"]


def test_a_deployment_that_passes_after_a_failure_can_be_rolled_back_to(serving):
    serving.fails(to_green("fragile"))
    serving.run(to_green())
    both = gated("green", "2"), gated("red")
    serving.run(shop(*both, traffic={"green": 80, "red": 20}))
    [change] = serving.run(shop(*both, traffic=GREEN, canary=CANARY)).changes
    assert (change.startswith("update shop"), serving.traffic) == (True, GREEN)


@pytest.mark.parametrize("by_hand", [{"blue": 95, COPY: 5}, {COPY: 100}])
def test_a_copy_does_not_keep_a_share_that_it_got_by_hand(serving, by_hand):
    serving.run(declared := shop(gated("blue", "fragile"), traffic=BLUE, canary=CANARY), wait=False)
    serving.move_by_hand(by_hand)
    assert "The next run gives the share of the temporary copy back" in serving.fails(declared)
    assert "failed before" in serving.fails(declared)
    assert (serving.traffic, serving.deployments, serving.serving["blue"].model) == (BLUE, ["blue"], "1")


@pytest.mark.parametrize(
    "trouble", [("actiongroups", 404), ("metricalerts", 400), ("metricalerts", 403), ("metricalerts", 403, "PUT")]
)
def test_trouble_with_alerts_fails_the_run_and_blocks_no_judging_and_no_rollback(serving, trouble):
    serving.deny(*trouble)
    declared = {**to_green("fragile", steps=[50]), "alerts": ON_CALL}
    assert "alert rule" in serving.fails(declared, wait=False)
    serving.wait(600)
    assert "back at blue 100%" in serving.fails(declared, wait=False)
    serving.move_by_hand(TEN)
    assert "alert rule" in serving.fails({**BEFORE, "alerts": ON_CALL})
    assert serving.traffic == BLUE


def test_an_inventory_without_alerts_or_autoscale_does_not_depend_on_their_lists(world):
    world.deny("microsoft.insights", 400)
    assert (len(world.run(shop(gated("blue"), traffic=BLUE)).warnings), world.traffic) == (2, BLUE)


def test_unreadable_autoscale_settings_stop_a_new_rollout_but_not_the_judging_of_a_canary(serving):
    serving.run(declared := to_green("fragile", AUTOSCALED, steps=[50]), wait=False)
    serving.wait(600)
    serving.deny("autoscalesettings", 400)
    assert "back at blue 100%" in serving.fails(declared)
    assert "settings could not be read" in serving.refuses(to_green("2", AUTOSCALED))


@pytest.mark.parametrize(("count", "left"), [({"max_instances": 4}, 8), ({"instance_count": 4}, 4)])
def test_an_autoscaler_that_cannot_be_seen_loses_instances_only_to_instance_count(world, count, left):
    world.run(declared := shop(gated("blue", load=FOUR_INSTANCES, **count), traffic=BLUE))
    world.scale("blue", 8)
    world.deny("microsoft.insights")
    [warning] = world.run(declared).warnings
    assert ("Microsoft.Insights/autoscalesettings/read" in warning, world.serving["blue"].instances) == (True, left)


def test_fewer_workers_wait_for_the_instances_of_somebody_elses_autoscaler(world):
    world.run(shop(gated("blue", load=LOAD, server="azureml"), traffic=BLUE))
    theirs(world)
    larger = shop(gated("blue", "2", load={**LOAD, "model_memory_mib": 1100}, server="azureml"))
    assert "Set the minimum of that setting to 7" in world.refuses(larger)
    world.scale("blue", 7)
    world.settles(larger)
    assert world.serving["blue"].places >= 50


@pytest.mark.parametrize(("count", "canary"), [(1, None), (4, CANARY)])
def test_traffic_waits_for_the_instances_of_somebody_elses_autoscaler(world, count, canary):
    world.run(shop(gated("blue", load=FOUR_INSTANCES, max_instances=4), gated("green"), traffic=GREEN))
    theirs(world)
    world.scale("blue", count)
    declared = shop(blue(load=FOUR_INSTANCES), {"name": "green", "state": "absent"}, traffic=BLUE, canary=canary)
    assert "Set the minimum of that setting to 4" in world.refuses(declared)


def test_an_unlisted_deployment_keeps_its_autoscale_setting_while_it_has_traffic(world):
    world.run(shop(gated("blue", **AUTOSCALED), traffic=BLUE))
    world.wait(300)
    assert world.run(shop()).changes == []
    world.settles(shop(gated("green"), traffic=TEN, canary=CANARY))
    assert minimums(world) == {"blue": 1}
    world.run(shop(gated("green"), traffic=GREEN))
    assert kept(world) == [0, 0]


@pytest.mark.parametrize("denied", ["listkeys", "/metrics?"])
def test_no_proof_is_made_that_could_not_be_judged(serving, denied):
    serving.deny(denied)
    serving.fails(declared := shop(gated("blue", "2"), canary=CANARY))
    assert [write for write in serving.azure.writes if COPY in write] == []
    serving.allow_all()
    assert serving.run(declared).changes[-1] == f"delete shop/{COPY}"


@pytest.mark.parametrize("cause", ["quota", "permission"])
def test_a_proof_that_was_paid_for_in_vain_is_not_made_again_for_hours(serving, cause):
    endpoints, operate = serving.azure.endpoints, serving.azure.endpoints.during_operation
    if cause == "quota":
        endpoints.during_operation = lambda one: (
            {"code": "OutOfQuota", "message": "None."} if one["properties"]["provisioningState"] == "Creating" else None
        )
    else:
        serving.deny("/deployments/blue?", method="PUT")
    serving.fails(declared := shop(gated("blue", "2")))
    assert "the next comes after" in serving.refuses(declared)
    endpoints.during_operation = operate
    serving.allow_all()
    serving.now += 6 * 3600
    assert serving.run(declared).changes[-1].startswith("update shop/blue")


def test_a_deployment_that_still_serves_is_not_said_to_have_no_traffic(serving):
    serving.run(to_green())
    assert "When its traffic has moved, it is still billed" in serving.run(BEFORE, wait=False).warnings[0]


def test_a_copy_that_serves_for_a_failed_original_is_named_until_a_revert_ends_that(serving):
    serving.fails_operation = lambda one: one["name"] == "blue" and one["properties"]["model"].endswith("/2")
    for _run in range(2):
        message = serving.fails(shop(gated("blue", "2"), traffic=BLUE, canary=CANARY))
        assert f"{COPY}, a temporary copy with the change, serves 100% of the traffic. Both it and shop/blue" in message
    serving.run(BEFORE)
    assert (serving.traffic, serving.deployments, serving.serving["blue"].model) == (BLUE, ["blue"], "1")


@pytest.mark.parametrize("recovers", [True, False])
def test_a_late_pull_fails_a_canary_only_if_the_metrics_stay_unreadable(serving, recovers):
    serving.run(to_green(), wait=False)
    serving.wait(1800)
    serving.deny("/metrics?", 400)
    assert "cannot be read" in serving.run(to_green(), wait=False).details["canaries"]["shop"]
    serving.wait(1000)
    if recovers:
        serving.allow_all()
        assert serving.run(to_green()).changes[-1] == "delete shop/blue"
    else:
        assert "When Azure Monitor can be read again" in serving.fails(to_green(), wait=False)
        assert serving.traffic == BLUE


@pytest.mark.parametrize("model", ["wrong", "fragile"])
def test_a_deployment_that_failed_is_said_to_be_billed_and_gets_no_traffic_without_its_entry(serving, model):
    for _run in range(2):
        assert "green is still running, and billed" in serving.fails(to_green(model))
    assert "green is not in the inventory, but `traffic` names it" in serving.refuses(shop(blue(), traffic=GREEN))
