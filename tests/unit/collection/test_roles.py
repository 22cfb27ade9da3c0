import re

import pytest
import yaml

from slurm_scaler.config import Settings
from tests.playbooks import ROOT, play

ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())


def options_of(role):
    specs = yaml.safe_load((ROOT / "roles" / role / "meta/argument_specs.yml").read_text())["argument_specs"]
    return {name: option for spec in specs.values() for name, option in spec["options"].items()}


@pytest.mark.parametrize("role", ROLES)
def test_defaults_agree_with_the_argument_spec(role):
    defaults = yaml.safe_load((ROOT / "roles" / role / "defaults/main.yml").read_text())
    assert defaults == {name: option["default"] for name, option in options_of(role).items() if "default" in option}


@pytest.mark.parametrize("role", ROLES)
def test_the_manual_names_every_variable(role):
    page = (ROOT / "docs" / f"{role}.md").read_text()
    assert [name for name in options_of(role) if f"`{name}`" not in page] == []


def test_the_manual_names_every_key_of_the_scalers_config():
    documented = set(re.findall(r"`([a-z]+\.[a-z-]+)`", (ROOT / "docs/scaler-config.md").read_text()))
    sections = {field.alias: field.annotation for field in Settings.model_fields.values()}
    keys = {f"{name}.{field.alias}" for name, model in sections.items() for field in model.model_fields.values()}
    assert keys - documented == set()


def test_roles_whose_groups_are_empty_do_nothing():
    assert "TASK" not in play("site.yml", inventory="localhost,").output
