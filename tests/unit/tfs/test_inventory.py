import json
from dataclasses import asdict

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.filter.tfs_sampling_properties import tfs_sampling_properties
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs import sampling
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.site import Site
from ansible_collections.mlfleet.ops.plugins.plugin_utils._tfs import inventory
from hypothesis import given
from hypothesis import strategies as st

from tests.tfs import declared_site

RANK = {"name": "rank", "image": "tensorflow/serving:2.19.1"}
BUILD = {"image": "tensorflow/serving:2.19.1-devel", "command": "true"}
CLASSIC = "# model list\nothers=99999\nmodels=_A_,_B_\n\n# model info\n_A_=9999\n_B_=9999\n"


def site(**variables):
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
    with pytest.raises(RefusalError, match="write 1/3 or 1/4"):
        sampling.one_in("30%", "rate")


def test_the_filter_writes_the_classic_file():
    text = tfs_sampling_properties({"default": "1/100000", "models": {"_A_": "0.01%", "_B_": 0.0001}})
    assert text.endswith("\nothers=99999\nmodels=_A_,_B_\n_A_=9999\n_B_=9999\n")


@pytest.mark.parametrize("text", [CLASSIC, "\ufeff" + CLASSIC.replace("\n", " \r\n").replace("=", " = ")])
def test_a_file_is_read_however_it_was_saved(text):
    assert sampling.parse_properties(text, "file") == sampling.Sampling(100000, {"_A_": 10000, "_B_": 10000})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLASSIC.replace("_B_=9999", ""), "no rate for _B_"),
        (CLASSIC.replace(",", "，"), "no rate for _A_，_B_"),
        (CLASSIC + "_A_=1", "line 8, sets _A_ a second time"),
        ("others=0.5", "'0.5' for others; write a whole number"),
        (CLASSIC.encode("utf-16").decode("latin-1"), "UTF-16"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(RefusalError, match=cause):
        sampling.parse_properties(text, "file")


@given(
    st.dictionaries(st.text("a_汉 ,=#!\n\u2028", max_size=4), st.integers(0, sampling.RAREST), max_size=3),
    st.integers(0, 10**9),
)
def test_rates_come_back_out_of_the_file_or_are_refused(rules, others):
    try:
        declared = inventory.rates(
            {"default": sampling.spell(others), "models": {name: sampling.spell(rate) for name, rate in rules.items()}}
        )
    except RefusalError:
        assert not all(name.isalnum() for name in rules)
    else:
        assert sampling.parse_properties(declared.text, "file") == sampling.Sampling(others, rules)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"servers": []}, "tfs_logging_servers is empty"),
        ({"servers": [{**RANK, "port": ["1:2"]}]}, "tfs_logging_servers[0].port is not a setting; did you mean ports?"),
        ({"servers": [{**RANK, "ports": ["8500"]}]}, "must be HOST:CONTAINER"),
        ({"servers": [{**RANK, "image": "--privileged"}]}, "write a name such as"),
        ({"servers": [{**RANK, "options": ["--network=host"]}]}, "needs to publish a port"),
        ({"servers": [{**RANK, "env": {"A": "1\nB=2"}}]}, "a value of one line"),
        ({"servers": [RANK, RANK]}, "the name rank twice"),
        ({"servers": [{**RANK, "ports": ["80:8500", "0.0.0.0:80:8501"]}]}, "the host port 80 twice"),
        ({"servers": [{**RANK, "env": {"TZ": "UTC+8"}}], "timezone": "UTC"}, "leave that to tfs_logging_timezone"),
        ({"timezone": "asia/tokio"}, "such as Asia/Tokyo"),
        ({"timezone": "../../etc/passwd"}, "name a zone"),
        ({"sampling": {"defualt": 1}}, "did you mean default?"),
        ({"sampling": {"default": 1, "match_on": "input"}}, "or input:NAME"),
        ({"sampling": {"default": 1}, "sampling_file": "file"}, "not in both"),
        ({"sampling_file": "/no/such/file"}, "name a file of up to 1 MiB"),
        ({"log": {"max_line_bytes": 10}}, "give 4096 to"),
        ({"log": {"omit_inputs": ["a,b"]}}, "each input's name on its own"),
        ({"build": {"image": "devel"}}, "tfs_logging_build.command is missing"),
        ({"build": BUILD, "binary": {"path": "x"}}, "not both"),
        ({"log_dir": "logs"}, "give an absolute path"),
        ({"servers": [{**RANK, "options": ["--rm"]}]}, "nothing to go back to"),
        ({"servers": [{**RANK, "options": ["--publish-all"]}]}, "use the key ports"),
        ({"timezone": 8}, "tfs_logging_timezone is 8; name a zone"),
        ({"engine_socket": None}, "tfs_logging_engine_socket is None; give an absolute path"),
        ({"sampling_file": 5}, "name a file"),
        ({"sampling": "1/100"}, "tfs_logging_sampling is '1/100'; write a dictionary"),
    ],
)
def test_a_fault_is_refused_with_its_mend(variables, words):
    with pytest.raises(RefusalError) as refusal:
        site(**variables)
    assert words in str(refusal.value)


@pytest.mark.parametrize("env", [{"PIN": 20240817}, "PIN=20240817"])
def test_a_variables_value_is_not_shown_in_a_refusal(env):
    for variables in ({"servers": [{**RANK, "env": env}]}, {"build": {**BUILD, "env": env}}):
        with pytest.raises(RefusalError, match=r"\.env.* in quotes") as refusal:
            site(**variables)
        assert "20240817" not in str(refusal.value)


def test_only_rates_or_a_build_turn_logging_on():
    assert site(timezone="Asia/Shanghai").logging is None
    assert site(build=BUILD).logging.sampling.others == 10000
    assert site(sampling={"models": {"_A_": 1}}).logging.sampling.others == sampling.OFF


def test_a_site_reaches_the_host_unchanged():
    server = {**RANK, "test_request": {"model": "rank", "body": {"inputs": ["上海"]}}}
    declared = site(servers=[server], build=BUILD, timezone="Asia/Shanghai", log={"omit_inputs": ["a", "b"]})
    assert Site.from_json(json.dumps(asdict(declared))) == declared


def test_the_example_inventory_is_valid(root):
    example = yaml.safe_load((root / "inventories/example/group_vars/tf_serving.yml").read_text())
    declared = site(**{name.removeprefix("tfs_logging_"): value for name, value in example.items()})
    assert declared.logging.sampling == sampling.parse_properties(CLASSIC, "file")
