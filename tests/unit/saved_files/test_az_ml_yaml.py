"""An `az ml` file, as a deployment's `file` reads it."""

import re

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import as_text, parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.saved_files.support import SAVED_YAML, YAML_FAULTS, each, spoilt

CLEAN = """\
name: blue
description: “排序”模型：第二版
model: {name: ranker, version: 1.10, path: model}
instance_count: &count 2
environment_variables:
  WORKER_COUNT: *count
  PROJECT: 01234567
request_settings:
  request_timeout_ms: 50000
"""


def read(folder, content):
    (folder / "blue.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_endpoints([{"name": "shop", "deployments": [{"file": str(folder / "blue.yml")}]}])[0].deployments[0]


@each(SAVED_YAML)
def test_it_reads_the_same_however_it_was_saved(tmp_path, save):
    blue = read(tmp_path, save(CLEAN))
    assert (blue.name, blue.description, blue.instance_count) == ("blue", "“排序”模型：第二版", 2)
    assert blue.model == {"name": "ranker", "version": "1.10", "path": "model"}
    assert blue.environment_variables == {"WORKER_COUNT": "2", "PROJECT": "01234567"}
    assert blue.request_settings.request_timeout_ms == 50000


@pytest.mark.parametrize("section", ["environment_variables", "tags", "properties"])
def test_what_azure_takes_as_text_stays_as_it_was_typed(tmp_path, section):
    typed = ["0123", "1.10", "12:30", "no", "OFF", "1_000", "0x1F", "1.0e+3", "2024-13-45", "2024-01-02T03:04:05Z", "="]
    lines = "".join(f"  V{index}: {value}\n" for index, value in enumerate(typed))
    blue = read(tmp_path, f"name: blue\n{section}:\n{lines}  NO: True\n  GONE: null\n  <<: {{MERGED: 007}}\n")
    expected = {f"V{index}": value for index, value in enumerate(typed)}
    assert as_text(getattr(blue, section)) == {**expected, "NO": "true", "GONE": None, "MERGED": "007"}


@each(
    {
        **YAML_FAULTS,
        "duplicate-key": ("request_settings: {}\n", "line 9 repeats the key request_settings of line 1"),
        "duplicate-inner-key": ("tags:\n  a: 1\n  'a': 2\n", "line 3 repeats the key a of line 2"),
        "no-such-date": ("a: 2024-13-45\n", "looks like a date"),
        "wrong-tag": ("a: !!bool maybe\n", "has a tag"),
        "unknown-tag": ("a: !hunter2 [b]\n", "line 1 has braces, a tag or a merge that cannot be read"),
    },
    ("fault", "cause"),
)
def test_a_fault_is_named(tmp_path, fault, cause):
    with pytest.raises(RefusalError, match=rf"blue\.yml: .*{re.escape(cause)}"):
        read(tmp_path, spoilt(fault, CLEAN))


@pytest.mark.parametrize("value", ["*{}", "!{} x", "!{}! x", "'{}", "{}: x", '"\\{}"', "[{}", "@{}"])
def test_no_message_quotes_a_value(tmp_path, value):
    with pytest.raises(RefusalError) as caught:
        read(tmp_path, CLEAN.replace("01234567", value.format("hunter2")))
    assert "unter2" not in str(caught.value)


@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.text("a1 \n\t:,-?[]{}&*!|>'\"#<=%：，\u3000", max_size=6))
def test_any_typo_gives_a_deployment_or_a_message(tmp_path_factory, position, length, typed):
    try:
        result = read(tmp_path_factory.getbasetemp(), CLEAN[:position] + typed + CLEAN[position + length :]).name
    except RefusalError as refusal:
        result = str(refusal)
    assert re.fullmatch(r"[a-z0-9-]+", result) or "blue.yml" in result
