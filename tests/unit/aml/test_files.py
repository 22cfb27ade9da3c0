import re

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import yaml_file
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.aml.support import LOAD, REGISTERED, blue, concurrency, shop

NEW_ENVIRONMENT = ["upload the environment of shop/blue", "update shop/blue: environmentId (needs quota for 4 cores)"]


def read(folder, content):
    (folder / "file.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return yaml_file.read(folder / "file.yml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_notepad_reads_like_a_clean_one(tmp_path, encoding):
    text = "name: blue\r\ndescription: |\r\n  Note：说明\r\n# usage：none\r\ntags: {a: 备注：x}\r\n"
    assert read(tmp_path, text.encode(encoding)) == {
        "name": "blue",
        "description": "Note：说明\n",
        "tags": {"a": "备注：x"},
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "instance_count: 1\nrequest_settings：\n  request_timeout_ms: 50000\n",
            r"line 2 has a full-width colon \(U\+FF1A",
        ),
        ("request_settings:\n  request_timeout_ms：50000\n", "line 2 has a full-width colon"),
        ("model:\n\u3000path: x\n", "line 2 has an ideographic space"),
        ("model:\n\tpath: x\n", "line 2 is not valid YAML"),
        ("model:\n  version: {{VERSION}}\n", "line 2 has the unfilled placeholder {{VERSION}}"),
        ("a: 1\n# 说明\n".encode("gbk"), "line 2 is not UTF-8"),
        ("", "has no settings"),
        ("a: &a [*a]", "alias that repeats itself"),
        pytest.param("#" * 300_000, "larger than 256 KiB", id="large"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, words):
    with pytest.raises(RefusalError, match=words):
        read(tmp_path, content)


@given(st.dictionaries(st.sampled_from(["name", "description"]), st.text("ab：:\u3000 \n{}#'", max_size=200)))
def test_any_text_in_a_value_stays_text(tmp_path_factory, document):
    assert read(tmp_path_factory.getbasetemp(), yaml.safe_dump(document, allow_unicode=True)) == document


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        (shop(blue(request_setings={})), "deployments[0].request_setings is not a setting; did you mean request_sett"),
        (shop(blue(**concurrency(-1))), "max_concurrent_requests_per_instance is -1"),
        (shop(blue(load=LOAD, **concurrency(5))), "`load` already sets"),
        (shop(blue(max_instances=2)), "Add `load`"),
        (shop(blue(environment_variables={"WORKER_COUNT": 0})), "whole number from 1"),
        (shop(blue(), {"name": "BLUE"}), "has the name blue 2 times"),
        (shop("blue"), "must be a dictionary"),
        (shop(blue(file="/nowhere.yml")), "Cannot read /nowhere.yml"),
        (shop(blue(gate={"callers": 501, "request": {}})), "callers is 501"),
        (shop(name="my--shop"), "single hyphens"),
        (shop(traffic={"blue": 90}), "adds up to 90"),
        (shop(mirror_traffic={"blue": 60}), "from 0 to 50"),
        (shop(auth_mode="none"), "Use key, aml_token or aad_token"),
    ],
)
def test_a_bad_declaration_is_named(endpoint, words):
    with pytest.raises(RefusalError, match=re.escape(words)):
        parse_endpoints([endpoint])


def test_the_inventory_wins_over_the_file(cloud, sample):
    with sample.open("a") as stream:
        stream.write("request_settings: {max_concurrent_requests_per_instance: 9}\n")
        stream.write("environment_variables: {WORKER_COUNT: 2, A: file, B: 1, C: true, D: '<eos> {{x}}'}\n")
    green = {"name": "green", "file": str(sample), "instance_count": 2, "environment_variables": {"A": "inventory"}}
    cloud.settles(shop({**green, "load": LOAD}))
    expected = {"WORKER_COUNT": "13", "A": "inventory", "B": "1", "C": "true", "D": "<eos> {{x}}"}
    assert cloud.live("green")["properties"]["environmentVariables"].items() >= expected.items()
    assert cloud.live("green")["sku"]["capacity"] == 2


def test_only_what_changed_is_uploaded(cloud, sample):
    declared = shop(blue(file=str(sample)))
    planned = cloud.run(declared, check=True).changes
    assert cloud.azure.writes == []
    assert cloud.settles(declared).changes == planned

    script = sample.parent / "code/score.py"
    script.write_text(script.read_text() + "# changed\n")
    assert cloud.run(declared).changes == [
        "upload the code of shop/blue",
        "update shop/blue: codeConfiguration.codeId (needs quota for 4 cores)",
    ]
    assert not any(word in write for write in cloud.azure.writes for word in ("weights", "models", "environments"))

    before = cloud.live("blue")["properties"]["environmentVariables"]["AZUREML_MODEL_DIR"]
    (sample.parent / "model/weights.json").write_text("[1]")
    cloud.settles(declared)
    assert cloud.live("blue")["properties"]["environmentVariables"]["AZUREML_MODEL_DIR"] != before


def test_a_named_model_keeps_its_version_until_its_files_change(cloud, sample):
    counted = shop(blue(file=str(sample), model={"name": "ranker"}))
    cloud.settles(counted)
    (sample.parent / "model/weights.json").write_text("[1]")
    assert "Set a higher version" in cloud.refuses(shop(blue(file=str(sample), model={"name": "ranker", "version": 1})))
    cloud.settles(counted)
    assert cloud.live("blue")["properties"]["model"].endswith("/ranker/versions/2")


def test_latest_follows_the_workspace(cloud):
    declared = shop(blue(**{**REGISTERED, "model": "azureml:model@latest"}))
    cloud.settles(declared)
    newest = cloud.register("models", "model", "2")
    cloud.run(declared)
    assert cloud.live("blue")["properties"]["model"] == newest


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": "azureml:other:1"}, "Register it first"),
        ({"code_configuration": {"scoring_script": "lost.py"}}, "lost.py does not exist"),
        ({"environment": {"conda_file": "lost.yml"}}, "lost.yml"),
        ({"liveness_probe": {"perod": 1}}, "perod"),
        ({"model": {"path": "lost"}}, "lost"),
        ({"type": "kubernetes"}, "its endpoint has type managed"),
    ],
)
def test_a_bad_definition_is_refused_before_the_endpoint_is_made(cloud, sample, changes, words):
    assert words in cloud.refuses(shop(blue(file=str(sample), **changes)))


def test_a_changed_route_of_a_named_environment_is_noticed(cloud):
    def declared(port):
        routes = {f"{name}_route": {"path": "/", "port": port} for name in ("liveness", "readiness", "scoring")}
        return shop(
            blue(**{**REGISTERED, "environment": {"name": "own", "image": "own:1", "inference_config": routes}})
        )

    cloud.settles(declared(8501))
    assert cloud.settles(declared(8080)).changes == NEW_ENVIRONMENT


@pytest.mark.parametrize("name", [{"name": "own"}, {}])
@pytest.mark.parametrize("change", [{"dockerfile_path": "gpu.Dockerfile"}, {"path": "https://example.com/other"}])
def test_a_changed_build_of_an_environment_is_noticed(cloud, name, change):
    def declared(**changed):
        build = {"path": "https://example.com/context", "dockerfile_path": "Dockerfile", **changed}
        return shop(blue(**{**REGISTERED, "environment": {**name, "build": build}}))

    cloud.settles(declared())
    assert cloud.settles(declared(**change)).changes == NEW_ENVIRONMENT


@pytest.mark.parametrize(
    "settings", [{"model": 5}, {"data_collector": {"sampling_rate": 1}}, {"liveness_probe": {"timeout": 10**20}}]
)
def test_what_crashes_the_sdk_is_refused(cloud, settings):
    assert cloud.refuses(shop(blue(**{**REGISTERED, **settings}))).startswith("shop/blue")


def test_variables_given_as_one_text_are_not_echoed():
    with pytest.raises(RefusalError, match="environment_variables must be a dictionary") as caught:
        parse_endpoints([shop(blue(environment_variables="TOKEN=hunter2"))])
    assert "hunter2" not in str(caught.value)
