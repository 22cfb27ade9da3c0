"""TfsModel.properties, as tfs_logging_sampling_file reads it."""

import re

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.sampling import Sampling

from tests.tfs import declared_site
from tests.unit.saved_files.support import SAVED, each

CLEAN = "others=99999\nmodels=_A_,007\n_A_=9999\n007=09\n"


def read(folder, content):
    (folder / "TfsModel.properties").write_bytes(content if isinstance(content, bytes) else content.encode())
    servers = [{"name": "rank", "image": "tensorflow/serving:2.19.1"}]
    return declared_site(servers=servers, sampling_file=str(folder / "TfsModel.properties")).logging.sampling


@each(
    {
        **SAVED,
        "comments-in-gbk": lambda text: f"# 实验列表\n{text}".encode("gbk"),
        "wide-spaces": lambda text: text.replace("=", "\u3000=\u00a0").encode(),
        "a-rate-that-models-does-not-list": lambda text: f"{text}_B_=0\n".encode(),
    }
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, save):
    assert read(tmp_path, save(CLEAN)) == Sampling(100000, {"_A_": 10000, "007": 10})


@each(
    {
        "wide-comma": (CLEAN.replace(",", "，"), "It has a full-width comma (U+FF0C)"),
        "list-comma": (CLEAN.replace(",", "、"), "It has an ideographic comma (U+3001)"),
        "wide-equals": (CLEAN.replace("_A_=", "_A_＝"), "is '_A_＝9999'. It has a full-width equals sign"),
        "wide-digits": (CLEAN.replace("=09", "=９"), "It has a full-width digit nine"),
        "wide-comment": ("＃ 说明\n" + CLEAN, "It has a full-width number sign"),
        "quotes": (CLEAN.replace("99999", '"99999"'), "Write a whole number"),
        "duplicate-key": (CLEAN + "others=1\n", "sets others a second time"),
        "misspelt-list": (CLEAN.replace("models", "model"), "has no line models="),
        "name-in-gbk": (CLEAN.replace("007", "排序").encode("gbk"), "is not UTF-8 text"),
        "utf-16": (CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        "utf-16-without-a-bom": (CLEAN.encode("utf-16-le"), "Save the file as UTF-8"),
        "too-large": (CLEAN + "#" * (1 << 20), "up to 1 MiB"),
        "long-value": (CLEAN.replace("99999", "x" * 500_000), "for others. Write a whole number"),
    },
    ("content", "cause"),
)
def test_a_fault_is_named_in_a_short_message(tmp_path, content, cause):
    with pytest.raises(RefusalError, match=re.escape(cause)) as caught:
        read(tmp_path, content)
    assert len(str(caught.value)) < len(str(tmp_path)) + 200
