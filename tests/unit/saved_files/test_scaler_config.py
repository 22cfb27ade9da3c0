"""scalerConfig.yaml, as `scaler check-config` reads it and as the role's scaler_config_file does."""

import json

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler.config import config_text as file_text

from slurm_scaler import cli, config_file
from tests.unit.saved_files.support import SAVED_YAML, YAML_FAULTS, each, spoilt

PROJECT = "01234567" * 4
PASSWORD = "{{ 7 * 7 }} {% raw %} $(id) %h"
CLEAN = f"""\
user:
  ak: ANACCESSKEY
  sk: aSecretKey
  project: {PROJECT}
  proxy-address: proxy.test:3128
  proxy-username: no
  proxy-password: '{PASSWORD}'
as:
  endpoint: as.cn-north-9.myhuaweicloud.com
  group: 1e3
slurm:
  stable-nodes: login,hpc-[01-02]
  variable-partition: dyn1
  cpu: 8
"""


def assert_right(text):
    settings = config_file.parse(text.encode())
    assert (settings.user.project, settings.user.proxy_username, settings.as_.group) == (PROJECT, "no", "1e3")
    assert settings.user.proxy_password.get_secret_value() == PASSWORD
    assert (settings.slurm.stable, settings.slurm.cpu) == ({"login", "hpc-01", "hpc-02"}, 8)


@pytest.fixture
def check_config(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cli.logs, "to_console", lambda: None)

    def run(content):
        (tmp_path / "config.yaml").write_bytes(content)
        cli.main(["check-config", "--json", "--config", str(tmp_path / "config.yaml")])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def through_the_role(tmp_path):
    def run(content):
        (tmp_path / "given.yaml").write_bytes(content)
        return file_text(DataLoader().get_text_file_contents(str(tmp_path / "given.yaml")))  # as the lookup

    return run


@each(SAVED_YAML)
def test_it_reads_the_same_however_it_was_saved(check_config, through_the_role, save):
    assert check_config(save(CLEAN))["settings"] == check_config(CLEAN.encode())["settings"]
    assert_right(through_the_role(save(CLEAN)))


@each(YAML_FAULTS, ("fault", "cause"))
def test_a_fault_of_form_is_named(check_config, through_the_role, fault, cause):
    assert cause in check_config(spoilt(fault, CLEAN))["errors"][0]
    with pytest.raises(RefusalError) as caught:
        through_the_role(spoilt(fault, CLEAN))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("login,", "login，", "it has a full-width comma (U+FF0C)"),
        ("cpu: 8", "cpu: ８", "it has a full-width digit eight (U+FF18)"),
        ("dyn1", "dyn1\u3000", "it has an ideographic space (U+3000)"),
        ("aSecretKey", "ａSecretKey", "user.sk: must be the key alone, without spaces or characters outside ASCII"),
        ("cpu: 8", "cpu: 8\n  cpu: 4", "repeats the key cpu of line"),
        ("cpu: 8", "cpu: 8\nslurm: {cpu: 4}", "repeats the key slurm of line"),
    ],
)
def test_a_fault_in_a_value_is_named(check_config, old, new, cause):
    [error] = check_config(CLEAN.replace(old, new).encode())["errors"]
    assert cause in error
