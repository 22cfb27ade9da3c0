"""What the collection has, for the manual to be held against."""

import ast
import re

import yaml

from tests.playbooks import ROOT

# Each variable's role.
VARIABLES = {
    name: path.parts[-3]
    for path in ROOT.glob("roles/*/meta/argument_specs.yml")
    for entry_point in yaml.safe_load(path.read_text())["argument_specs"].values()
    for name in entry_point["options"]
}
ROLES = set(VARIABLES.values())
_OUR_FOLDERS = "benchmarks|docs|inventories/example|inventories/lab|lab|molecule|playbooks|plugins|roles|scripts|tests"


def check_our_path(word):
    """Upper case stands for any name, as in docs/ROLE.md."""
    if re.fullmatch(rf"({_OUR_FOLDERS})/[\w./*-]*", word):
        assert any(ROOT.glob(re.sub(r"\b[A-Z]{4,}\b", "*", word).rstrip("/"))), f"there is no {word}"


def check_module_arguments(name, arguments):
    if not name.startswith("mlfleet.ops."):
        return
    documentation = _documentation(ROOT / f"plugins/modules/{name.rpartition('.')[2]}.py")
    options = dict(documentation.get("options") or {})
    for fragment in documentation.get("extends_documentation_fragment", ()):
        options |= _documentation(ROOT / f"plugins/doc_fragments/{fragment.split('.')[2]}.py").get("options") or {}
    assert {key for key, option in options.items() if option.get("required")} <= set(arguments) <= set(options)


def _documentation(path):
    assignments = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Assign))
    return next(
        yaml.safe_load(node.value.value) for node in assignments if ast.unparse(node.targets) == "DOCUMENTATION"
    )
