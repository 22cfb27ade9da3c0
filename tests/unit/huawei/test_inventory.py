import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._huawei import ownership
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler.cloud import scaling_groups
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler.config import config_text as file_text

from lab.huawei import account
from slurm_scaler import config_file
from tests.playbooks import ROOT
from tests.unit.huawei.support import AK, DECLARED, SK, scaler_config


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flavour": "x"}, "scaler_cloud.flavour is not a setting; did you mean flavor?"),
        ({"pools": {"gpu": {"maximun": 1}}}, "scaler_cloud.pools.gpu.maximun is not a setting; did you mean maximum?"),
        ({"pools": {"gpu": None}, "image": None}, "scaler_cloud.pools.gpu.image is missing"),
        ({"pools": {"gpu": {"minimum": 9}}}, "scaler_cloud.pools.gpu: minimum is 9 and maximum is 8"),
        ({"pools": {"a.b": {}}}, "the name 'hpc-a.b' will be part of host names"),
        ({"pools": {"a": {}}, "adopt": account.VPC}, "put it under the pool"),
        ({"pools": {name: {"adopt": account.VPC} for name in "ab"}}, "two pools adopt the same group"),
        ({"name": "My_Cluster"}, "will be part of host names"),
        ({"name": "a" * 41}, "at most 40"),
        ({"image": "Rocky 9"}, "image is 'Rocky 9'; give its ID"),
        ({"key_name": " "}, "key_name is blank"),
        ({"disks": [{"size": 40}, {"size": 1}]}, "each data disk a size from 10"),
        ({"user_data": "hunter2" * 5000}, "user_data has 35000 bytes"),
        ({"controller": {"secret_key": ""}}, "scaler_cloud.controller.secret_key is blank"),
        ({"controller": {"endpoint": "me:hunter2@host"}}, "scaler_cloud.controller.endpoint must start with"),
        ({"controller": {"ca_file": "/nowhere"}}, "The controller has no /nowhere"),
    ],
)
def test_a_fault_gets_one_sentence(changes, message):
    with pytest.raises(RefusalError) as caught:
        scaling_groups({**DECLARED, **changes}, scaler_config(pools=changes.get("pools")))
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("form", [dict, yaml.safe_dump])
def test_the_scalers_config_must_fit(form):
    config = scaler_config()
    with pytest.raises(RefusalError, match=r"has as\.group, which scaler_cloud fills in"):
        scaling_groups(DECLARED, form({**config, "as": {**config["as"], "group": "mine"}}))
    with pytest.raises(RefusalError, match="as must hold keys"):
        scaling_groups(DECLARED, form({**config, "as": "text"}))
    with pytest.raises(RefusalError, match=r"pools\.gpu\.cpu is blank or missing"):
        scaling_groups({**DECLARED, "pools": {"cpu": {}, "gpu": {}}}, form(scaler_config(pools=["cpu"])))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_file_keeps_its_values_as_they_are_spelt(encoding):
    text = f"""\ufeff# 注释
user: {{ak: {AK}, sk: {SK}, project: 0123, proxy-address: "p:3128", proxy-username: no, proxy-password: 1e3}}
as:
  endpoint: as.example
  group:
slurm: {{variable-partition: burst}}
pools:
  a: &same {{cpu: 4}}
  b: *same
""".encode(encoding).decode(errors="surrogateescape")
    settings = config_file.parse(file_text(text, {"pools.a.group": "007", "pools.b.group": "second"}).encode())
    assert (settings.user.project, settings.user.proxy_url) == ("0123", "http://no:1e3@p:3128")
    assert [pool.group for pool in settings.pools.values()] == ["007", "second"]
    with pytest.raises(RefusalError, match="line 1 is not valid YAML"):
        scaling_groups(DECLARED, "user: {ak: ]")


def test_a_configurations_name_is_the_same_in_every_version():
    """A new name would replace every node of every site."""
    [configuration] = scaling_groups(DECLARED, scaler_config()).configurations
    assert ownership.configuration_name("hpc", configuration) == "hpc-qgqqxft"


@pytest.mark.parametrize("name", ["hpc", "hpc-backups", "hpc-2026123", "hpc-bcdfghj", "None-bcdfghj", ""])
def test_a_hand_made_configuration_is_not_ours(name):
    assert not ownership.owns_configuration("hpc", name)


def test_a_controller_is_given_the_sdk():
    assert "huaweicloudsdkas" in (ROOT / "requirements.txt").read_text()


def test_a_fault_has_its_line_in_the_users_file_although_group_ids_are_added():
    text = "# one\n# two\n# three\n# four\nkey 5: x\n" + yaml.safe_dump(scaler_config())
    with pytest.raises(RefusalError, match="line 5 "):
        scaling_groups(DECLARED, text)
