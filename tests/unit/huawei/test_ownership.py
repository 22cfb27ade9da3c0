"""Two clusters in one project, whose inventories are copies."""

from dataclasses import replace

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.applier import Applier
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._common.outcome import Outcome
from ansible_collections.mlfleet.ops.plugins.module_utils._huawei import ownership
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler import cluster

from lab.huawei import account
from tests.unit.huawei.support import PRODUCTION, fake_scontrol

STAGING = {**PRODUCTION, "id": "hpc-0000beef"}
POOLS = {"cpu": {}, "gpu": {}}


def made_by_first_release(cloud, **changes):
    """It named no cluster."""
    ids = list(cloud.run(cluster=None, **changes).details["settings"].values())
    assert all(row["description"].count("(") == 1 for row in cloud.resources.settings.values())
    return ids


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("size", [0, 2])
def test_a_copy_of_the_inventory_changes_nothing(cloud, is_marked, size):
    cloud.run(cluster=PRODUCTION if is_marked else None, pools=POOLS)
    cloud.resize(size, "hpc-cpu")
    writes, adopting = cloud.writes, {"name": "test", "adopt": cloud.group("hpc-cpu").state.id}
    advice = f"take_over_from: {PRODUCTION['id'] if is_marked else 'unmarked'}`"
    for changes in ({"pools": POOLS, "maximum": 1}, {"pools": {"other": {}}}, {}, adopting):
        for state in ("prepared", "present"):
            with pytest.raises(RefusalError, match=f"a different `name`.*{advice}"):
                cloud.run(state, cluster=STAGING, **changes)
    removal = cloud.run("absent", cluster=STAGING, pools=POOLS)
    assert (removal.changes, [advice in text for text in removal.warnings], cloud.writes) == ([], [True] * 2, writes)
    assert cloud.run(cluster=STAGING, name="test").changes


def test_a_copy_does_not_prune_the_configuration_that_production_has_just_replaced(cloud):
    cloud.run()
    cloud.resize(1)
    cloud.run(image=account.NEWER_NODE_IMAGE)
    cloud.resize(0)
    assert (cloud.run("absent", cluster=STAGING).changes, len(cloud.configurations)) == ([], 2)


def test_a_copy_does_not_adopt_a_hand_made_group_whose_servers_it_does_not_know(cloud):
    group = cloud.resources.make_by_hand(replace(account.GROUP, configuration_name="hpc"))
    cloud.resize(2)
    with pytest.raises(RefusalError, match="none of its servers is a node of this Slurm"):
        cloud.run("prepared", cluster=STAGING, adopt=group.state.id)
    assert cloud.writes == []
    assert cloud.run("prepared", cluster=cloud.knowing_every_server(), adopt=group.state.id).changes


def test_the_first_releases_groups_stay_with_the_master_that_serves_them(cloud):
    serving = {**PRODUCTION, "groups": made_by_first_release(cloud, pools=POOLS)}
    servers, configurations = cloud.resize(2, "hpc-cpu"), cloud.configurations
    changes = cloud.run("prepared", cluster=serving, pools=POOLS).changes
    assert changes == ["update scaling group hpc-cpu: description", "update scaling group hpc-gpu: description"]
    assert (cloud.resize(2, "hpc-cpu"), cloud.configurations) == (servers, configurations)
    assert cloud.run(cluster=PRODUCTION, pools=POOLS).changes == []
    assert "(mlfleet.ops: hpc/hpc-cpu)" in cloud.settings("hpc-cpu")["description"]  # for a return to that release
    with pytest.raises(RefusalError, match="belongs to the cluster"):
        cloud.run(cluster={**serving, "id": STAGING["id"]}, pools=POOLS)


def test_a_group_that_absent_keeps_is_still_ours_once_it_is_empty(cloud):
    serving = {**PRODUCTION, "groups": made_by_first_release(cloud)}
    cloud.resize(1)
    assert "still billed" in cloud.run("absent", cluster=serving).warnings[0]
    cloud.resize(0)
    cloud.run("absent")
    assert (cloud.resources.groups, cloud.configurations) == ({}, [])


@pytest.mark.parametrize("sign", ["nodes", "instances"])
def test_a_slurm_that_knows_one_pools_servers_keeps_all_pools_under_a_new_id(cloud, sign):
    cloud.run(pools=POOLS)
    servers = cloud.resize(1, "hpc-gpu")
    cloud.run(
        cluster={**STAGING, sign: cloud.knowing_every_server()["nodes"] if sign == "nodes" else servers}, pools=POOLS
    )
    assert (cloud.run(cluster=STAGING, pools=POOLS).changes, cloud.resize(1, "hpc-gpu")) == ([], servers)


@pytest.mark.parametrize("maker", [PRODUCTION, None])
def test_taking_over_works_once_so_a_copy_of_the_key_is_harmless(cloud, maker):
    cloud.run(cluster=maker)
    key = {"take_over_from": maker["id"] if maker else "unmarked"}
    assert cloud.run(cluster={**PRODUCTION, "id": "hpc-rebuilt0"}, **key).changes == [
        "update scaling group hpc: description"
    ]
    with pytest.raises(RefusalError, match="belongs to the cluster hpc-rebuilt0"):
        cloud.run(cluster=STAGING, **key)


def test_without_slurm_groups_are_only_deleted_and_only_when_told(cloud):
    silent = {**PRODUCTION, "id": "", "fault": "no scontrol"}
    cloud.run()
    with pytest.raises(RefusalError, match="ID could not be read from Slurm"):
        cloud.run("prepared", cluster=silent)
    assert cloud.run("absent", cluster=silent).changes == []
    cloud.run("absent", cluster=silent, take_over_from=PRODUCTION["id"])
    assert (cloud.resources.groups, cloud.configurations) == ({}, [])


def test_the_longest_description_keeps_its_whole_mark():
    mark = ownership.Mark("o" * 40, "n" * 40, new=True, cluster="c" * 49)
    description = mark.put_in(replace(mark, cluster="old").put_in("x" * 256))
    assert (len(description) <= 256, ownership.Mark.found_in(description)) == (True, mark)


@pytest.fixture
def id_on(tmp_path, monkeypatch):
    def id_on(machine, saved_state, host_name="master", record=False):
        for folder in (machine, saved_state):
            (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.setattr(cluster, "HOME", tmp_path / machine)
        monkeypatch.setattr(cluster, "_machine_identifiers", lambda: f"{machine} {host_name}")
        identity = cluster.Identity.of(cluster.Slurm(fake_scontrol(tmp_path, tmp_path / saved_state)))
        if record:
            identity.save(Applier(Outcome(), check_mode=False))
        return identity.name, identity.token

    return id_on


def test_the_id_outlasts_a_new_name_and_a_move_and_differs_for_a_copy_of_slurm_conf(id_on, tmp_path):
    first = id_on("a", "state")
    assert first == id_on("a", "state", record=True) == id_on("a", "state", host_name="new") == id_on("b", "state")
    assert first != id_on("c", "other-state")
    (tmp_path / "state" / "mlfleet-cluster-id").unlink()
    assert first == id_on("a", "state", host_name="new")
