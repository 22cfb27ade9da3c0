import re
import shlex
from pathlib import Path

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler import layout
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler.versions import Version
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler import bundle as bundles
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler.config import config_text as file_text

from slurm_scaler import config_file
from tests.unit.daemon.support import config_text

ROCKY_9_ON_ARM = bundles.Platform("3.9.21", "cpython", "aarch64", "2.34")


def inventory(**user):
    config = yaml.safe_load(config_text())
    config["user"].update(user)
    return config


def test_inventory_values_reach_the_daemon_as_text():
    password = "a: #b {{ c }} '\"\\ 密码 0123"
    config = inventory(**{"proxy-address": "p:3128", "proxy-username": "no", "proxy-password": password})
    user = config_file.parse(file_text(config).encode()).user
    assert (user.proxy_username, user.proxy_password.get_secret_value()) == ("no", password)


def test_an_all_digit_project_is_kept_unless_yaml_has_mangled_it():
    assert f"project: {'1' * 32}" in file_text(inventory(project=int("1" * 32)))
    with pytest.raises(RefusalError, match=r"user\.project was read as a number"):
        file_text(inventory(project=int("01234567" * 4, 8)))


def test_a_files_text_is_returned_as_it_is():
    text = "\ufeff# 注释\r\n" + config_text()
    assert file_text(text) == text


def test_pins_are_chosen_for_the_master_not_the_controller():
    def pins(platform):
        return dict(line.split()[0].split("==") for line in bundles.requirements(platform))

    newest = bundles.Platform("3.13.5", "cpython", "x86_64", "2.41")
    assert pins(ROCKY_9_ON_ARM).keys() == pins(newest).keys()
    assert pins(ROCKY_9_ON_ARM)["pydantic"] != pins(newest)["pydantic"]
    assert bundles.version_id(ROCKY_9_ON_ARM) != bundles.version_id(newest)
    assert ROCKY_9_ON_ARM.wheel_tags[::17] == ["manylinux_2_34_aarch64", "manylinux_2_17_aarch64"]


@pytest.mark.parametrize("platform", [("3.8.18", "cpython", "x86_64", "2.28"), ("3.12.1", "cpython", "x86_64", "")])
def test_a_master_that_cannot_run_the_daemon_is_refused(platform):
    with pytest.raises(RefusalError, match="The scaler needs"):
        bundles.Platform(*platform)


def test_a_folders_name_stays_text_in_the_unit_and_the_launcher():
    config = Path('/my "data" %h $HOME/scalerConfig.yaml')
    unit = layout.unit(Version(Path("/r")), config, config.parent, config.parent).text
    assert r'--config "/my \"data\" %%h $$HOME/scalerConfig.yaml"' in unit
    assert r'ReadWritePaths="-/my \"data\" %%h $HOME"' in unit
    assert f"SCALER_CONFIG={config}" in shlex.split(layout.launcher(Version(Path("/r")), config).text, comments=True)


@pytest.mark.parametrize("address", ["off", "'off'", "0.0.0.0:60000", "localhost:65535"])
def test_metrics_listen_reaches_the_daemon_from_an_inventory(address):
    config = {**inventory(), "daemon": DataLoader().load(f"metrics-listen: {address}")}
    assert config_file.parse(file_text(config).encode()).daemon.metrics_listen == address.strip("'")


@pytest.mark.parametrize(
    ("user", "fault"),
    [({"sk\uff1ahunter2": None}, "user has an unknown key"), ({"ak": "\u201chunter2\u201d"}, "user.ak has curly")],
)
def test_a_fault_in_an_inventory_names_no_line(user, fault):
    with pytest.raises(RefusalError, match=fault) as caught:
        file_text(inventory(**user))
    assert not re.search(r"line \d|hunter2", str(caught.value))
