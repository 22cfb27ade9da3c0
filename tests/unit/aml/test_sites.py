"""Two inventories on one endpoint, and one that was renamed."""

import pytest

from tests.unit.aml.support import blue, shop
from tests.unit.aml.test_canary import AUTOSCALED, BLUE, CANARY, COPY, minimums
from tests.unit.aml.test_monitor import ON_CALL, kept
from tests.unit.aml.world import gated

OTHER = {"site": "research/testml"}


def ours(model="1", **settings):
    return shop(gated("blue", model, **AUTOSCALED), traffic=BLUE, canary=CANARY, alerts=ON_CALL, **settings)


def sites(world):
    resources = [*world.azure.endpoints.resources.values(), *world.azure.monitor.resources.values()]
    return [one["tags"].get("mlfleet-site") for one in resources if "managed-by" in one.get("tags", {})]


@pytest.mark.parametrize("first_site", ["prod/testml", ""])
def test_a_site_that_adds_its_own_deployment_leaves_the_rest_alone(world, first_site):
    world.run(ours(), site=first_site)
    world.run(shop(gated("trial")), **OTHER)
    assert kept(world) == [1, 4]
    world.wait(300)
    world.run(ours("2"), wait=False)
    before = world.state()
    outcome = world.run(shop(gated("trial")), **OTHER)
    assert (outcome.changes, world.state(), minimums(world)) == ([], before, {"blue": 4})
    for meddling in (shop(traffic=BLUE), shop(traffic=BLUE, adopt=True), shop(state="absent", adopt=True)):
        assert "set aml_endpoint_site: prod/testml" in world.refuses(meddling, **OTHER)
    assert world.traffic == {"blue": 90, COPY: 10}
    assert world.run(ours("2")).changes[-1] == f"delete shop/{COPY}"


@pytest.mark.parametrize(
    "declared",
    [
        shop(gated("blue", "2")),
        shop(blue(environment_variables={"A": "b"})),
        shop(blue(**AUTOSCALED)),
        shop({"name": "green", "state": "absent"}),
        shop(traffic={"green": 100}),
        shop(alerts=ON_CALL),
        shop(description="mine"),
        shop(state="absent"),
    ],
)
def test_another_sites_things_are_not_changed_and_the_refusal_tells_of_a_rename(world, declared):
    world.run(ours())
    world.run({**ours(), "deployments": [*ours()["deployments"], gated("green")]})
    assert "set aml_endpoint_site: prod/testml. To take it over" in world.refuses(declared, **OTHER)


def test_adopt_takes_all_over_after_a_rename_and_restarts_nothing(world):
    world.run(ours())
    assert sites(world) == ["prod/testml"] * 7
    world.run(ours(adopt=True), **OTHER)
    assert "PUT /onlineEndpoints/shop/deployments/blue" not in world.azure.writes
    assert (sites(world), world.run(ours(), **OTHER).changes) == ([OTHER["site"]] * 7, [])


@pytest.mark.parametrize("adopt", [False, True])
def test_what_names_no_site_stays_ours_and_is_not_written_to(world, adopt):
    world.run(declared := shop(gated("blue"), traffic=BLUE, adopt=adopt), site="")
    assert (world.run(declared).changes, sites(world)) == ([], [None, None])
    assert world.run(shop(state="absent")).changes == ["delete shop"]
