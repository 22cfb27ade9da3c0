import json
import shutil

from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.patch import PACKAGE

from tests.playbooks import play


def contents(tree):
    return {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()}


def test_the_module_shows_its_three_edits_and_in_check_mode_writes_nothing(root, tmp_path):
    tree = tmp_path / "source"
    shutil.copytree(root / "lab/tfs/server", tree / PACKAGE)
    before = contents(tree)
    tasks = [{"mlfleet.ops.tfs_patch": {"path": str(tree)}}]
    (tmp_path / "patch.yml").write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    run = play(tmp_path / "patch.yml", "--check", "--diff", inventory="inventories/example")
    assert run.says(f'+#include "{PACKAGE}/mlfleet/hook.h"')
    assert run.says("+ return ::mlfleet::kLogger->Observe(")
    assert run.says('+ srcs = ["predict_impl.cc"] + glob(["mlfleet/*.h"]),')
    assert run.says("+class Logger {")
    assert run.says(f"- write {PACKAGE}/BUILD")
    assert contents(tree) == before
