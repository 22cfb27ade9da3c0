import re
import shutil

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import proof, traffic, verdict
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import Canary, parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.metrics import RequestMinute
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.azure import account
from tests.unit.aml.support import LOAD, blue, shop
from tests.unit.aml.world import gated

CANARY = {"steps": [10, 50], "hold_seconds": 300}
BLUE, TEN, HALF, GREEN = {"blue": 100}, {"blue": 90, "green": 10}, {"blue": 50, "green": 50}, {"green": 100}
BEFORE = shop(gated("blue"), traffic=BLUE, canary=CANARY)
COPY = proof.name_for("blue")
AUTOSCALED = {
    "load": {**LOAD, "concurrent_clients": 16, "workers_per_instance": 2},
    "autoscale": {"min_instances": 1, "max_instances": 9},
}


def to_green(model="2", green=None, **canary):
    deployments = blue(state="absent"), gated("green", model, **green or {})
    return shop(*deployments, traffic=GREEN, canary={**CANARY, **canary})


@pytest.fixture
def world(world):
    world.run(BEFORE)
    world.wait(300)
    return world


def own_tags(world):
    return [tag for tag in world.live()["tags"] if tag.startswith("mlfleet-") and tag != "mlfleet-site"]


def minimums(world):
    settings = [setting["properties"] for setting in world.azure.monitor.all("autoscalesettings")]
    return {
        one["targetResourceUri"].rpartition("/")[2]: int(one["profiles"][0]["capacity"]["minimum"]) for one in settings
    }


def test_one_commit_goes_through_its_steps_and_the_old_deployment_goes_last(world):
    planned = world.run(to_green(), check=True).changes
    assert planned[2:] == [
        "start the canary of shop: 10%, then 50%, then 100% of the traffic on green, for 300 s each",
        "delete shop/blue",
    ]
    held = []
    world.while_waiting = lambda: held.append((world.traffic, world.deployments))
    changes = world.settles(to_green()).changes
    assert world.splits() == [BLUE, TEN, HALF, GREEN]
    for split in (TEN, HALF, GREEN):  # 300 s, and then 120 s until Azure Monitor has the last minute
        assert held.count((split, ["blue", "green"])) == 4
    assert changes[2:4] == ["move the traffic of shop to blue 90%, green 10%", "hold the traffic of shop for 300 s"]
    assert re.fullmatch(
        r"pass shop/green at 10%: \d+ live requests, 0 failed, p95 0.2 s; the gate got 5 .*", changes[4]
    )
    assert (changes[-2:], own_tags(world)) == (["end the canary of shop", "delete shop/blue"], [])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("fragile", r"live requests failed \(\d+ with 424\). That is 100%, above max_error_rate \(1%\)"),
        ("slow", "latency is 3 s, above the limit of 0.5 s"),
        ("drifts", "green failed its gate: 5 of 5 answers are not"),
    ],
)
def test_a_failure_puts_the_traffic_back_and_azure_remembers_it(world, model, words):
    message = world.fails(to_green(model))
    assert re.search(rf"(?s)failed at 50%.*{words}.*back at blue 100%.*green is still running", message)
    assert (world.splits(), world.deployments) == ([BLUE, TEN, HALF, BLUE], ["blue", "green"])
    shutil.rmtree(world.folder / "state", ignore_errors=True)
    world.gate_requests.clear()
    assert re.search(rf"(?s)failed before.*At 50%.*{words}", world.refuses(to_green(model)))
    assert (world.gate_requests, "[15]" in str(world.live()["tags"])) == ([], False)
    assert "failed at 50%" in world.fails(to_green(model), retry=True)
    assert world.run(to_green()).changes[-1] == "delete shop/blue"


def test_a_model_that_is_meant_to_be_slower_passes_with_its_own_limit(world):
    assert world.run(to_green("slow", max_p95_seconds=4)).changes[-1] == "delete shop/blue"


def test_the_gates_requests_do_not_stand_in_for_missing_callers(world):
    world.has_callers = False
    world.azure.endpoints.metrics.add_requests("shop", "green", 200, count=200)
    assert "no live request. Missing data is no pass" in world.fails(to_green())
    assert world.splits() == [BLUE, TEN, BLUE]


def test_no_traffic_moves_without_the_right_to_read_metrics_and_an_outage_of_them_is_no_pass(world):
    def answer_with(status):
        error = account.ServiceError(status, "Error", "No.").response
        world.azure.intercept = lambda request: error if "/metrics?" in request.target else None

    answer_with(403)
    assert "Microsoft.Insights/metrics/read" in world.fails(to_green())
    assert world.splits() == [BLUE]
    world.azure.intercept = lambda _request: None
    world.while_waiting = lambda: answer_with(400)
    assert "Azure Monitor cannot be read" in world.fails(to_green())
    assert world.splits() == [BLUE, TEN, BLUE]


def test_pulls_that_do_not_wait_and_keep_no_state_finish_it(world):
    seen = []
    for _pull in range(10):
        outcome = world.run(to_green(), wait=False)
        seen.append((world.traffic, bool(outcome.changes)))
        assert bool(outcome.warnings) == bool(outcome.details["canaries"]) == ("blue" in world.deployments)
        shutil.rmtree(world.folder / "state", ignore_errors=True)
        world.wait(180)
    assert seen == [*((split, pull == 0) for split in (TEN, HALF, GREEN) for pull in range(3)), (GREEN, True)]
    assert world.deployments == ["green"]


@pytest.mark.parametrize("revert", [BEFORE, shop(gated("blue"))])
def test_a_revert_puts_the_traffic_back_at_once(world, revert):
    world.run(to_green(), wait=False)
    outcome = world.settles(revert)
    assert (outcome.changes, own_tags(world)) == (["put the traffic of shop back to blue 100%"], [])
    assert "state: absent" in outcome.warnings[0]


def test_a_new_commit_is_not_given_the_share_that_the_last_one_earned(world):
    world.run(to_green(), wait=False)
    assert "failed its gate" in world.fails(to_green("raises"))
    assert (world.traffic, world.models_that_callers_met()) == (BLUE, {"1", "2"})


def test_more_instances_and_other_limits_do_not_start_it_again(world):
    world.run(to_green(), wait=False)
    world.run(to_green(green={"instance_count": 2}, steps=[10, 30]))
    assert world.splits() == [BLUE, TEN, {"blue": 70, "green": 30}, GREEN]


@pytest.mark.parametrize("by_hand", [BLUE, {"blue": 95, "green": 5}])
@pytest.mark.parametrize("between_runs", [True, False])
def test_traffic_that_somebody_moves_by_hand_is_not_fought(world, by_hand, between_runs):
    def move():
        world.live()["properties"]["traffic"] = dict(by_hand)

    world.run(to_green(), wait=False)
    if between_runs:
        move()
    else:
        world.while_waiting = move
    assert "Somebody moved the traffic" in world.fails(to_green())
    assert "failed before" in world.refuses(to_green())
    assert world.traffic == by_hand


def test_a_run_deletes_nothing_when_another_has_undone_its_canary(world):
    world.while_waiting = lambda: world.run(BEFORE)
    assert "Another run has changed the canary" in world.fails(to_green())
    assert (world.traffic, world.deployments) == (BLUE, ["blue", "green"])


def test_damaged_tags_are_named(world):
    world.run(to_green(), wait=False)
    world.live()["tags"]["mlfleet-canary-from"] = "blue=9"
    assert "mlfleet-canary-* of shop are damaged" in world.refuses(to_green())


def test_a_hold_delays_no_other_endpoint(world):
    waits = []
    world.while_waiting = lambda: waits.append("PUT /onlineEndpoints/other" in world.azure.writes)
    world.run(to_green(), {"name": "other"})
    assert waits[0]


def test_a_declared_share_is_the_last_step_and_a_rollback_takes_no_steps(world):
    both = gated("blue"), gated("green", "2")
    world.run(shop(*both, traffic=BLUE, mirror_traffic={"green": 5}, canary=CANARY))
    world.settles(shop(*both, traffic={"blue": 70, "green": 30}, mirror_traffic={}, canary=CANARY))
    assert world.settles(shop(*both, traffic=BLUE, canary=CANARY)).changes == ["update shop: traffic"]
    assert world.splits() == [BLUE, TEN, {"blue": 70, "green": 30}, BLUE]


@pytest.mark.parametrize("wait", [True, False])
def test_a_change_in_place_gets_its_traffic_in_steps_too(world, wait):
    changed = shop(gated("blue", "2"), canary=CANARY)
    while world.run(changed, wait=wait).details["canaries"]:
        world.wait(600)
    assert world.splits() == [BLUE, {"blue": 90, COPY: 10}, {"blue": 50, COPY: 50}, {COPY: 100}, BLUE]
    assert (world.deployments, world.serving["blue"].model, world.run(changed).changes) == (["blue"], "2", [])


def test_a_change_in_place_that_fails_under_live_traffic_is_never_made(world):
    assert "failed at 50%" in world.fails(changed := shop(gated("blue", "fragile"), canary=CANARY))
    assert (world.deployments, world.serving["blue"].model, world.traffic) == (["blue"], "1", BLUE)
    assert "failed before" in world.refuses(changed)


def test_neither_side_is_scaled_in_during_a_canary(world):
    world.run(shop(gated("blue", **AUTOSCALED), traffic=BLUE))
    world.scale("blue", 6)
    during = []
    world.while_waiting = lambda: during.append((minimums(world), world.serving["green"].instances))
    world.fails(to_green("fragile", AUTOSCALED))
    assert (during[0], during[-1], minimums(world)) == (({"blue": 6}, 4), ({"blue": 6}, 4), {"blue": 1})
    world.settles(to_green("2", AUTOSCALED))
    assert minimums(world) == {"green": 1}


def test_a_deployment_that_somebody_else_autoscales_gets_its_traffic_back_in_steps(world):
    profile = {"capacity": {"minimum": 1, "default": 1, "maximum": 5}, "rules": []}
    setting = {"enabled": True, "targetResourceUri": world.live("blue")["id"], "profiles": [profile]}
    world.azure.monitor.put(
        f"{account.GROUP}/providers/Microsoft.Insights/autoscalesettings/x", {"properties": setting}
    )
    world.settles(shop(gated("blue", "2"), canary=CANARY))
    assert [split.get("blue", 0) for split in world.splits()] == [100, 90, 50, 0, 10, 50, 100]
    assert minimums(world) == {"blue": 1}


def test_only_the_last_five_failures_are_kept():
    tags = {}
    for number in range(8):
        tags |= traffic.failure_tags({"tags": tags}, str(number), "x" * 300, 1e9 + number)
        tags = {tag: text for tag, text in tags.items() if text is not None}
    assert (sorted(tag[-1] for tag in tags), set(map(len, tags.values()))) == (list("34567"), {256})


SHARES = st.lists(st.integers(0, 100), min_size=3, max_size=3).map(
    lambda cuts: {name: b - a for name, a, b in zip("abcd", [0, *sorted(cuts)], [*sorted(cuts), 100]) if b > a}
)


@settings(max_examples=50)
@given(SHARES, SHARES, st.sets(st.integers(1, 100), max_size=4))
def test_each_stage_adds_up_and_lies_between_the_origin_and_the_target(origin, target, steps):
    new = [name for name in target if target[name] > origin.get(name, 0)]
    *stages, last = traffic.stages(origin, target, new, sorted(steps))
    between = [step for step in sorted(steps) if traffic.total(origin, new) < step < traffic.total(target, new)]
    assert ([traffic.total(stage, new) for stage in stages], last) == (between, target)
    for stage in stages:
        assert sum(stage.values()) == 100
        assert all(
            sorted(one.get(name, 0) for one in (origin, stage, target))[1] == stage.get(name, 0) for name in "abcd"
        )
        progress = traffic.Progress(origin, target, stage, 1_800_000_000)
        assert traffic.Progress.of({"tags": progress.tags()}) == progress


def minutes(*statuses, p95=0.1):
    return [RequestMinute(60 * number, 60 * number + 60, one, p95) for number, one in enumerate(statuses) if one]


@pytest.mark.parametrize(
    ("data", "result"),
    [
        (minutes(*[{200: 99, 429: 1}] * 5), "pass"),
        (minutes(*[{200: 100, 401: 50}] * 5), "pass"),
        (minutes(*[{200: 100}] * 4, {200: 94, 500: 6}), "fail"),
        (minutes({200: 97, 408: 3}), "wait"),
        (minutes({200: 90, 408: 10}), "fail"),
        (minutes(*[{200: 100}] * 4), "wait"),
        (minutes(*[{200: 1}] * 5), "wait"),
        (minutes(*[{401: 100}] * 5), "wait"),
        (minutes(*[{200: 100}] * 5, p95=None), "wait"),
        (minutes(*[{200: 100}] * 5, p95=1.1), "fail"),
        (minutes({200: 100}, p95=2), "wait"),
        ([RequestMinute(-30, 30, {424: 100}, 9), *minutes(None, *[{200: 100}] * 4)], "pass"),
    ],
)
def test_a_hold_is_judged_as_a_whole(data, result):
    assert verdict.judge(Canary(hold_seconds=300), data, since=0, now=900, max_p95_seconds=1).result == result


@pytest.mark.parametrize(
    ("canary", "words"),
    [
        ({"steps": [50, 10]}, "rising percentages"),
        ({"steps": []}, "rising percentages"),
        ({"steps": [0, 101]}, "rising percentages"),
        ({"max_error_rate": 0.01}, "such as 1%"),
        ({"max_error_rate": "100%"}, "below 100"),
        ({"hold_seconds": "10m"}, "hold_seconds is '10m'"),
        ({"hold_second": 1}, "did you mean hold_seconds"),
    ],
)
def test_a_bad_canary_is_named(canary, words):
    with pytest.raises(RefusalError, match=words):
        parse_endpoints([shop(canary=canary)])
