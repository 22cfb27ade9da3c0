import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.filter.tfs_sampling_properties import tfs_sampling_properties
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs import sampling
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.settings import HostSettings
from ansible_collections.mlfleet.ops.plugins.plugin_utils._tfs import inventory
from hypothesis import given
from hypothesis import strategies as st

from tests.tfs import declared_site

RANK = {"name": "rank", "image": "tensorflow/serving:2.19.1"}
BUILD = {"image": "tensorflow/serving:2.19.1-devel", "command": "true"}
CLASSIC = "# model list\nothers=99999\nmodels=_A_,_B_\n\n# model info\n_A_=9999\n_B_=9999\n"


def parse(text):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(text.encode(errors="surrogateescape"))
        return sampling.read_properties(Path(file.name))


def settings(**variables):
    return declared_site(**{"servers": [RANK], **variables})


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["1/10000", "0.01%", 0.0001, "0.0001", "1e-4", " 1 / 10000 ", "2/20000"], 10000),
        ([1, "100%", "1/1"], 1),
        (["1/3", 0.3333], 3),
        ([0, "0%", "off", False], sampling.OFF),
    ],
)
def test_a_rate_has_many_spellings(spellings, expected):
    assert {sampling.one_in(rate, "rate") for rate in spellings} == {expected}


@pytest.mark.parametrize("rate", [9999, -1, True, None, "1/0", "often", "1e999999999", float("nan"), "1e-20", []])
def test_what_is_no_rate_is_refused(rate):
    with pytest.raises(RefusalError, match=r"^rate is"):
        sampling.one_in(rate, "rate")


def test_a_rate_that_the_file_cannot_hold_is_not_rounded():
    with pytest.raises(RefusalError, match="Write 1/3 or 1/4"):
        sampling.one_in("30%", "rate")


def test_the_filter_writes_the_classic_file():
    text = tfs_sampling_properties({"default": "1/100000", "models": {"_A_": "0.01%", "_B_": 0.0001}})
    assert text.endswith("\nothers=99999\nmodels=_A_,_B_\n_A_=9999\n_B_=9999\n")


@pytest.mark.parametrize("text", [CLASSIC, "\ufeff" + CLASSIC.replace("\n", " \r\n").replace("=", " = ")])
def test_a_file_is_read_however_it_was_saved(text):
    assert parse(text) == sampling.Sampling(100000, {"_A_": 10000, "_B_": 10000})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLASSIC.replace("_B_=9999", ""), "no rate for _B_"),
        (CLASSIC.replace(",", "，"), "no rate for _A_，_B_"),
        (CLASSIC + "_A_=1", "Line 8 of .* sets _A_ a second time"),
        ("others=0.5", "'0.5' for others. Write a whole number"),
        (CLASSIC.encode("utf-16").decode(errors="surrogateescape"), "is not UTF-8 text"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(RefusalError, match=cause):
        parse(text)


@given(
    st.dictionaries(st.text("a_汉 ,=#!\n\u2028", max_size=4), st.integers(0, sampling.MAX_ONE_IN), max_size=3),
    st.integers(0, 10**9),
)
def test_rates_are_read_back_from_the_file_or_are_refused(rules, others):
    try:
        declared = inventory.rates(
            {
                "default": sampling.format_rate(others),
                "models": {name: sampling.format_rate(rate) for name, rate in rules.items()},
            }
        )
    except RefusalError:
        assert not all(name.isalnum() for name in rules)
    else:
        assert parse(declared.text) == sampling.Sampling(others, rules)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"servers": []}, "tfs_logging_servers is empty"),
        ({"servers": [{**RANK, "port": ["1:2"]}]}, "tfs_logging_servers[0].port is not a setting; did you mean ports?"),
        ({"servers": [{**RANK, "ports": ["8500"]}]}, "must be HOST:CONTAINER"),
        ({"servers": [{**RANK, "image": "--privileged"}]}, "Write an image name"),
        ({"servers": [{**RANK, "options": ["--network=host"]}]}, "must publish a port"),
        ({"servers": [{**RANK, "env": {"A": "1\nB=2"}}]}, "a value of one line"),
        ({"servers": [RANK, RANK]}, "the name rank twice"),
        ({"servers": [{**RANK, "ports": ["80:8500", "0.0.0.0:80:8501"]}]}, "the host port 80 twice"),
        ({"servers": [{**RANK, "env": {"TZ": "UTC+8"}}], "timezone": "UTC"}, "conflicts with tfs_logging_timezone"),
        ({"timezone": "asia/tokio"}, "such as Asia/Tokyo"),
        ({"timezone": "../../etc/passwd"}, "name a zone"),
        ({"sampling": {"defualt": 1}}, "did you mean default?"),
        ({"sampling": {"default": 1, "match_on": "input"}}, "or input:NAME"),
        ({"sampling": {"default": 1}, "sampling_file": "file"}, "Keep only one"),
        ({"sampling_file": "/no/such/file"}, "Name a file of up to 1 MiB"),
        ({"log": {"max_line_bytes": 10}}, "from 4096 to"),
        ({"log": {"omit_inputs": ["a,b"]}}, "each input's name separately"),
        ({"build": {"image": "devel"}}, "tfs_logging_build.command is missing"),
        ({"build": BUILD, "binary": {"path": "x"}}, "Remove one of them"),
        ({"log_dir": "logs"}, "Give an absolute path"),
        ({"servers": [{**RANK, "options": ["--rm"]}]}, "a rollback needs"),
        ({"servers": [{**RANK, "options": ["--publish-all"]}]}, "use the key ports"),
        ({"timezone": 8}, "tfs_logging_timezone is 8, which does not name a zone"),
        ({"engine_socket": None}, "tfs_logging_engine_socket is None. Give an absolute path"),
        ({"sampling_file": 5}, "Name a file"),
        ({"sampling": "1/100"}, "tfs_logging_sampling is '1/100'. Write a dictionary"),
    ],
)
def test_a_fault_is_refused_with_its_fix(variables, words):
    with pytest.raises(RefusalError) as refusal:
        settings(**variables)
    assert words in str(refusal.value)


@pytest.mark.parametrize("env", [{"PIN": 20240817}, "PIN=20240817"])
def test_a_variables_value_is_not_shown_in_a_refusal(env):
    for variables in ({"servers": [{**RANK, "env": env}]}, {"build": {**BUILD, "env": env}}):
        with pytest.raises(RefusalError, match=r"\.env.* in quotes") as refusal:
            settings(**variables)
        assert "20240817" not in str(refusal.value)


def test_only_rates_or_a_build_turn_logging_on():
    assert settings(timezone="Asia/Shanghai").logging is None
    assert settings(build=BUILD).logging.sampling.others == 10000
    assert settings(sampling={"models": {"_A_": 1}}).logging.sampling.others == sampling.OFF


def test_the_settings_reach_the_host_unchanged():
    server = {**RANK, "test_request": {"model": "rank", "body": {"inputs": ["上海"]}}}
    declared = settings(servers=[server], build=BUILD, timezone="Asia/Shanghai", log={"omit_inputs": ["a", "b"]})
    assert HostSettings.from_json(json.dumps(asdict(declared))) == declared


def test_the_example_inventory_is_valid(root):
    example = yaml.safe_load((root / "inventories/example/group_vars/tf_serving.yml").read_text())
    declared = settings(**{name.removeprefix("tfs_logging_"): value for name, value in example.items()})
    assert declared.logging.sampling == parse(CLASSIC)


def test_a_vaulted_file_is_not_put_into_an_image(tmp_path):
    (tmp_path / "server").write_text("$ANSIBLE_VAULT;1.1;AES256\n3132")
    with pytest.raises(RefusalError, match="encrypted with Ansible Vault"):
        inventory.binary_files({"path": str(tmp_path / "server")})
