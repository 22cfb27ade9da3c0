import shutil

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.patch import PACKAGE, patch_tree

LOGGER = {"hook.h": "// the logger\n"}


@pytest.fixture
def tree(root, tmp_path):
    shutil.copytree(root / "lab/tfs/server", tmp_path / "source" / PACKAGE)
    return tmp_path / "source"


def contents(tree):
    return {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()}


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_second_run_changes_nothing_and_line_ends_are_kept(tree, newline):
    source = tree / PACKAGE / "predict_impl.cc"
    source.write_bytes((b"// caf\xe9\n" + source.read_bytes()).replace(b"\n", newline))
    assert len(patch_tree(tree, LOGGER, check_mode=False).changes) == 3
    assert source.read_bytes().count(b"\n") == source.read_bytes().count(newline)
    assert patch_tree(tree, LOGGER, check_mode=False).changes == []
    assert patch_tree(tree, {"hook.h": "// newer\n"}, check_mode=False).changes == [f"write {PACKAGE}/mlfleet/hook.h"]


@pytest.mark.parametrize("name", ["predict_impl.cc", "BUILD"])
@pytest.mark.parametrize("copies", [0, 2])
def test_nothing_is_written_unless_each_anchor_matches_once(tree, name, copies):
    path = tree / PACKAGE / name
    path.write_text(path.read_text() * copies)
    before = contents(tree)
    with pytest.raises(RefusalError, match=f"{name} has .* {copies} times"):
        patch_tree(tree, LOGGER, check_mode=False)
    assert contents(tree) == before


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(RefusalError, match="Give the top folder of TF Serving's source"):
        patch_tree(tmp_path, LOGGER, check_mode=False)
