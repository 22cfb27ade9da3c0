import shlex
from pathlib import Path

import pytest
import yaml
from ansible.errors import AnsibleFilterError
from ansible_collections.mlfleet.ops.plugins.filter.scaler_config_text import scaler_config_text
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler import layout, node_image
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler.releases import Release
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler import bundle as bundles

from slurm_scaler import config_file
from tests.playbooks import play
from tests.unit.daemon.support import SK, config_text

ROCKY_9_ON_ARM = bundles.Target("3.9.21", "cpython", "aarch64", "2.34")
MASTER = {"SlurmctldParameters": "enable_configless", "SlurmctldHost[0]": "m1(10.0.0.5)", "SlurmctldPort": "6817-6820"}


def inventory(**user):
    config = yaml.safe_load(config_text())
    config["user"].update(user)
    return config


def test_inventory_values_reach_the_daemon_as_text():
    password = "a: #b {{ c }} '\"\\ 密码 0123"
    config = inventory(**{"proxy-address": "p:3128", "proxy-username": "no", "proxy-password": password})
    user = config_file.parse(scaler_config_text(config).encode()).user
    assert (user.proxy_username, user.proxy_password.get_secret_value()) == ("no", password)


def test_an_all_digit_project_is_kept_unless_yaml_has_mangled_it():
    assert f"project: {'1' * 32}" in scaler_config_text(inventory(project=int("1" * 32)))
    with pytest.raises(AnsibleFilterError, match=r"user\.project was read as a number"):
        scaler_config_text(inventory(project=int("01234567" * 4, 8)))


def test_a_files_text_is_returned_as_it_is():
    text = "\ufeff# 注释\r\n" + config_text()
    assert scaler_config_text(text) == text


def test_a_bad_config_and_a_second_master_are_refused_before_any_connection(tmp_path):
    hosts = tmp_path / "hosts.ini"
    hosts.write_text("[slurm_master]\nfirst\nsecond\n[all:vars]\nansible_host=127.0.0.1\nansible_port=1\n")
    run = play("site.yml", inventory=hosts, succeeds=False, scaler_config=inventory())
    assert run.says("Only one scaler may run, and this play has first, second")
    run = play("site.yml", "--limit=first", "-vvv", inventory=hosts, succeeds=False, scaler_config=inventory(ak=None))
    assert run.says("user.ak is blank or missing")
    assert SK not in run.output


def test_pins_are_chosen_for_the_master_not_the_controller():
    def pins(target):
        return dict(line.split()[0].split("==") for line in bundles.requirements(target))

    newest = bundles.Target("3.13.5", "cpython", "x86_64", "2.41")
    assert pins(ROCKY_9_ON_ARM).keys() == pins(newest).keys()
    assert pins(ROCKY_9_ON_ARM)["pydantic"] != pins(newest)["pydantic"]
    assert bundles.release_id(ROCKY_9_ON_ARM) != bundles.release_id(newest)
    assert ROCKY_9_ON_ARM.platforms[::17] == ["manylinux_2_34_aarch64", "manylinux_2_17_aarch64"]


@pytest.mark.parametrize("target", [("3.8.18", "cpython", "x86_64", "2.28"), ("3.12.1", "cpython", "x86_64", "")])
def test_a_master_that_cannot_run_the_daemon_is_refused(target):
    with pytest.raises(RefusalError, match="The scaler needs"):
        bundles.Target(*target)


def test_a_folders_name_stays_text_in_the_unit_and_the_launcher():
    config = Path('/my "data" %h $HOME/scalerConfig.yaml')
    unit = layout.unit(Release(Path("/r")), config, config.parent, config.parent).text
    assert r'--config "/my \"data\" %%h $$HOME/scalerConfig.yaml"' in unit
    assert r'ReadWritePaths="-/my \"data\" %%h $HOME"' in unit
    assert f"SCALER_CONFIG={config}" in shlex.split(layout.launcher(Release(Path("/r")), config).text, comments=True)


def test_slurmd_options():
    wanted = node_image.Wanted("", b"", ["burst", "avx"], {"MemSpecLimit": 512}, configless=True)
    assert node_image.slurmd_options(wanted, MASTER) == (
        "-Z --conf 'MemSpecLimit=512 Feature=burst,avx' --conf-server 10.0.0.5:6817"
    )
    with pytest.raises(RefusalError, match=r"\nSlurmctldParameters=cloud_dns,enable_configless$"):
        node_image.slurmd_options(wanted, {**MASTER, "SlurmctldParameters": "cloud_dns"})
    with pytest.raises(RefusalError, match="is not a node setting"):
        node_image.slurmd_options(node_image.Wanted("", b"", ["a' -b '"], {}, configless=False), MASTER)
