"""From the bytes of a scalerConfig.yaml to settings, or to one sentence for each fault.

No message quotes the file's text or a value of the `user` section, since either may hold a key.
"""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ._common.yaml_text import MAX_BYTES, SavedTextError, compose_yaml, decode, look_alike
from .config import Pool, Section, Settings
from .errors import ConfigError

_NULL = "tag:yaml.org,2002:null"


def load(path: Path, trusted_only: bool = True, offline: bool = False) -> Settings:
    try:
        with path.open("rb") as file:
            # The file chooses which programs are run, and /data is often open to every user.
            if trusted_only and os.fstat(file.fileno()).st_uid not in (0, os.geteuid()):
                raise ConfigError([f"{path} belongs to another user; if you trust it, chown it to root"])
            return parse(file.read(MAX_BYTES + 1), offline)
    except OSError as error:
        raise ConfigError([f"cannot read {path}: {error.strerror}"]) from None


def parse(content: bytes, offline: bool = False) -> Settings:
    """`offline` is for work that never reaches the cloud: the keys, addresses and IDs may be blank."""
    try:
        sections, faults = _read_sections(compose_yaml(decode(content)))
    except SavedTextError as error:
        raise ConfigError(error.faults) from None
    if offline:
        _fill_in_the_cloud(sections)
    try:
        settings = Settings.model_validate(sections)
    except ValidationError as error:
        faults += [_describe(detail) for detail in error.errors()]
    if faults:
        raise ConfigError(faults)
    return settings


def _fill_in_the_cloud(sections: dict[str, dict[str, Any]]) -> None:
    sections.update(user={"ak": "none", "sk": "none", "project": "none"}, ecs={}, metric={})
    sections["as"]["endpoint"] = "as.invalid"
    for name, pool in (sections["pools"] or {"": sections["as"]}).items():
        pool["group"] = f"group-{name}"


def _read_sections(root: yaml.Node | None) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Every value that is not blank, as text, and the faults of form."""
    models = _keys(Settings)
    sections: dict[str, dict[str, Any]] = {name: {} for name in models}
    faults: list[str] = []
    for section, body in _entries(root, "", list(models), faults):
        if section == "pools":
            pools = _entries(body, "pools.", None, faults)
            sections[section] = {name: _values(keys, f"pools.{name}.", Pool, faults) for name, keys in pools}
        else:
            sections[section] = _values(body, f"{section}.", models[section], faults)
    return sections, faults


def _values(body: yaml.Node, prefix: str, model: type[Section], faults: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, node in _entries(body, prefix, list(_keys(model)), faults):
        if isinstance(node, yaml.ScalarNode):
            if not _is_blank(node):
                values[key] = node.value
        elif isinstance(node, yaml.SequenceNode) and all(isinstance(n, yaml.ScalarNode) for n in node.value):
            if node.value:
                values[key] = [item.value for item in node.value]
        else:
            faults.append(f"{prefix}{key} must be a plain value")
    return values


def _entries(
    node: yaml.Node | None, prefix: str, known: list[str] | None, faults: list[str]
) -> Iterator[tuple[str, yaml.Node]]:
    """Without `known`, the keys are names of the user's choice."""
    if node is None or _is_blank(node):
        return
    if not isinstance(node, yaml.MappingNode):
        faults.append(
            f"{prefix.rstrip('.') or 'the file'} must hold keys such as '{known[0] if known else 'cpu'}: ...'"
        )
        return
    seen: set[str] = set()
    for key_node, value in node.value:
        key = key_node.value if isinstance(key_node, yaml.ScalarNode) else ""
        line = key_node.start_mark.line + 1
        if key in seen:
            faults.append(f"{prefix}{key} is given twice; remove one (the second is on line {line})")
        elif known is None or key in known:
            seen.add(key)
            yield key, value
        elif re.fullmatch(r"[A-Za-z_.-]{1,32}", key):
            nearest = difflib.get_close_matches(key.lower(), known, n=1)
            mend = f"did you mean {prefix}{nearest[0]}?" if nearest else f"the keys here are {', '.join(known)}"
            faults.append(f"{prefix}{key} is not a setting; {mend}")
        else:
            faults.append(f"line {line} does not start with a known key, a colon and a space")


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and (node.tag == _NULL or not node.value.strip())


def _keys(model: type[Section]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _describe(detail: ErrorDetails) -> str:
    key = ".".join(part for part in detail["loc"] if isinstance(part, str) and part != "[key]")
    if detail["type"] == "missing":
        return f"{key} is blank or missing; it is required"
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if not key:
        return problem
    if detail["loc"][0] == "user":
        return f"{key}: {problem}"
    value = re.sub(r"[^/].*@", "********@", str(detail["input"]), flags=re.DOTALL)  # a login in an address
    cause = f"; it has {character}" if (character := look_alike(value)) else ""
    return f"{key} is {value[:80]!r}: {problem}{cause}"
