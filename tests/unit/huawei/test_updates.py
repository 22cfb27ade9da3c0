"""An update keeps the group's servers, whichever way the service reads it."""

import itertools
from dataclasses import replace

import pytest

from lab.huawei import account
from lab.huawei.resources import UpdateSwitches

NEWER = account.NEWER_NODE_IMAGE
OPEN_POINTS = ("omitted_desired_means_minimum", "omitted_limits_mean_zero", "same_desired_refuses_other_changes")


@pytest.fixture(params=itertools.product([False, True], repeat=len(OPEN_POINTS)), ids=str)
def any_cloud(cloud, request):
    cloud.resources.switches = UpdateSwitches(**dict(zip(OPEN_POINTS, request.param, strict=True)))
    return cloud


def numbers(group):
    return group.state.minimum, group.state.desired, group.state.maximum


def test_no_update_costs_a_server(any_cloud):
    cloud = any_cloud
    group = cloud.resources.make_by_hand(replace(account.GROUP, configuration_name="hpc"))
    servers = cloud.resize(3)
    for state, changes, expected in (
        ("present", {"adopt": group.state.id, "cluster": cloud.knowing_every_server()}, (0, 3, 8)),
        ("present", {"image": NEWER}, (0, 3, 8)),
        ("present", {"minimum": 3}, (3, 3, 8)),
        ("prepared", {"minimum": 1, "maximum": 2}, (1, 3, 3)),
        ("absent", {}, (0, 3, 3)),
    ):
        assert cloud.run(state, **changes).changes
        cloud.clock.sleep(100)
        assert (set(group.all_servers), numbers(group)) == (servers, expected)


@pytest.mark.parametrize(("first", "then"), [(0, 3), (2, 5)])
def test_servers_that_the_scaler_buys_between_the_read_and_the_write_stay(any_cloud, first, then):
    cloud, bought = any_cloud, []
    cloud.run()
    cloud.resize(first)
    cloud.before("PUT", "", lambda: bought.extend(cloud.resize(then)))
    cloud.run(image=NEWER)
    cloud.clock.sleep(100)
    assert (set(cloud.group().all_servers), len(bought)) == (set(bought), then)


def test_servers_that_the_scaler_removes_after_the_plan_are_not_bought_again(any_cloud):
    cloud = any_cloud
    cloud.run()
    cloud.resize(3)
    cloud.before("POST", "scaling_configuration", lambda: cloud.resize(1))
    cloud.run(image=NEWER)
    assert numbers(cloud.group()) == (0, 1, 8)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_address_policy_that_may_not_change_is_a_warning(cloud, is_fixed):
    cloud.resources.switches.delete_publicip_is_fixed = is_fixed
    group = cloud.resources.make_by_hand(replace(account.GROUP, configuration_name="hpc"))
    servers = cloud.resize(2)
    adopted = cloud.run(cluster=cloud.knowing_every_server(), adopt=group.state.id)
    assert (cloud.settings()["delete_publicip"], cloud.settings()["delete_volume"]) == (not is_fixed, True)
    assert ("delete_publicip" in adopted.changes[-1], cloud.resize(2)) == (not is_fixed, servers)

    writes, later = cloud.writes, [cloud.run(check=True), cloud.run()]
    assert ([outcome.changes for outcome in later], cloud.writes) == ([[], []], writes)
    for outcome in (adopted, *later, cloud.run(maximum=9)):
        assert ["keeps the public addresses" in text for text in outcome.warnings] == ([True] if is_fixed else [])
    assert group.state.maximum == 9
