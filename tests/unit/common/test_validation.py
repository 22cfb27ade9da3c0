from pathlib import Path

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.action.validate_role import CHECKS
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.plugin_utils._common import role_spec as specs
from hypothesis import given
from hypothesis import strategies as st

from tests.dead_site import dead_site
from tests.playbooks import ROOT

ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())
VARIABLES = [(role, name) for role in ROLES for name in specs.options(role)]


@pytest.mark.parametrize(
    ("role", "wrong", "right"),
    [
        ("tfs_logging", "tfs_logging_sample", "tfs_logging_sampling"),
        ("tfs_logging", "tfs_loging_servers", "tfs_logging_servers"),
        ("scaler", "scaler_dri", "scaler_dir"),
        ("gpu_monitoring", "gpu_monitoring_autoscalerz", "gpu_monitoring_autoscalers"),
        ("scaler", "scalr_observe", "scaler_observe"),
        ("scaler", "scaler_config_flie", "scaler_config_file"),
        ("scaler", "scaler_node_feature", "scaler_node_features"),
        ("aml_endpoint", "aml_endpoints_endpoints", "aml_endpoint_endpoints"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_right_name(role, wrong, right):
    with pytest.raises(RefusalError, match=rf"^{wrong} is not .* did you mean {right}\?$"):
        specs.check_names(role, [wrong, right])


@given(st.sampled_from(VARIABLES), st.data())
def test_no_dropped_or_doubled_letter_after_the_prefix_passes(variable, data):
    role, name = variable
    at = data.draw(st.integers(len(role) + 1, len(name) - 1))
    with pytest.raises(RefusalError, match="did you mean"):
        specs.check_names(role, [name[:at] + name[at] * data.draw(st.sampled_from([0, 2])) + name[at + 1 :]])


def test_a_users_own_variables_pass():
    assert specs.check_names("tfs_logging", ["old_tfs_logging_engine_socket", "vault_tfs_logging_build"]) == []


@pytest.mark.parametrize(
    ("role", "name"),
    [
        ("scaler", "scale_state"),
        ("scaler", "scale_config"),
        ("scaler", "scalers_dir"),
        ("scaler", "scaler_node_image"),
        ("scaler", "scaler_node_name"),
        ("scaler", "scaler_site"),
        ("gitops", "gitops_stage"),
        ("gpu_monitoring", "cpu_monitoring_state"),
        ("tfs_logging", "nfs_logging_dir"),
        ("aml_endpoint", "ml_endpoint_timeout"),
        ("scaler", "scaler_config_base"),
        ("scaler", "scaler_config_profile"),
        ("scaler", "scaler_base_config"),
        ("gpu_monitoring", "gpu_monitoring_autoscalers_extra"),
        ("tfs_logging", "tfs_logging_build_command"),
    ],
)
def test_a_name_that_may_be_somebody_elses_gives_only_a_warning(role, name):
    [warning] = specs.check_names(role, [name])
    assert f"ignores the variable {name}" in warning


@given(st.sampled_from(VARIABLES), st.sampled_from(["base", "extra", "prod", "common", "a", "eu", "2", "overrides"]))
def test_no_variable_with_a_word_added_is_refused(variable, word):
    role, name = variable
    assert len(specs.check_names(role, [f"{name}_{word}", name.replace(role, f"{role}_{word}", 1)])) == 2


def validate(role, **changes):
    values = dead_site(controller=changes)["gpu_clusters"]["hosts"]["controller"]
    options = specs.options(role, "main")
    conformed = specs.conform(options, {name: value for name, value in values.items() if name in options})
    CHECKS[role](specs.HostVariables(conformed, values.__getitem__, Path.cwd()))


def deploying(**deployment):
    return {"aml_endpoint_endpoints": [{"name": "shop", "deployments": [{"name": "blue", **deployment}]}]}


@pytest.mark.parametrize(
    ("role", "changes", "message"),
    [
        ("gpu_monitoring", {"gpu_monitoring_sources": ["nvidia"]}, "gpu_monitoring_sources"),
        ("gpu_monitoring", {"gpu_monitoring_scraping": {"intervall": "1s"}}, "did you mean interval"),
        ("gpu_monitoring", {"gpu_monitoring_grafana": {"url": "me:hunter2@g", "token": "hunter2"}}, "grafana.url must"),
        ("gpu_monitoring", {"gpu_monitoring_grafana": {"url": "http://g", "tokn": "hunter2"}}, "tokn"),
        ("gpu_monitoring", {"gpu_monitoring_prometheus": {"token": "hunter2"}}, "prometheus: missing required .* url"),
        ("aml_endpoint", {"aml_endpoint_credentials": {"client_secret": "hunter2"}}, "needs tenant_id"),
        ("aml_endpoint", {"aml_endpoint_workspace": {"name": "w"}}, "aml_endpoint_workspace.resource_group is missing"),
        ("aml_endpoint", {"aml_endpoint_timeout": 0}, "aml_endpoint_timeout is 0"),
        ("aml_endpoint", deploying(file="/nowhere.yml"), "/nowhere.yml"),
        ("aml_endpoint", deploying(gate={"callers": 1, "request_file": "/nowhere.json"}), "/nowhere.json"),
    ],
)
def test_what_a_module_would_refuse_is_refused_on_the_controller(role, changes, message):
    validate(role)
    with pytest.raises(RefusalError, match=message) as refusal:
        validate(role, **changes)
    assert "hunter2" not in str(refusal.value)


def test_the_examples_secrets_are_vaulted():
    example = ROOT / "inventories/example"
    assert all(path.read_text().startswith("$ANSIBLE_VAULT;") for path in example.rglob("vault.yml"))
    plain = [yaml.safe_load(path.read_text()) for path in example.rglob("*.yml") if path.name != "vault.yml"]
    assert [name for variables in plain for name in variables if name.startswith("vault_")] == []
