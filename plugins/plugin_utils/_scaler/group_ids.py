"""Puts the groups' IDs into the scaler's config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from ...module_utils._common.host import MANAGED
from ...module_utils._common.outcome import RefusalError
from ...module_utils._common.yaml_text import SavedTextError, compose_yaml, decode
from .._common.variables import plain

_NULL, _TEXT, _MAP = (f"tag:yaml.org,2002:{name}" for name in ("null", "str", "map"))


def config_with(config: object, settings: Mapping[str, str]) -> object:
    """The config in the form that it came in, with values for dotted keys. What is malformed is left to the schema."""
    if not settings:
        return config
    if isinstance(config, Mapping):
        sections = plain(config)
        for key, value in plain(settings).items():
            sections = _dictionary_with(sections, key.split("."), value, key)
        return sections
    try:
        # Loaded as values, the file's `0123` and `no` would not come back as they are.
        root = compose_yaml(decode(config.encode(errors="surrogateescape"))) if isinstance(config, str) else None
    except SavedTextError:
        return config
    if not isinstance(root, yaml.MappingNode):
        return config
    for key, value in plain(settings).items():
        root = _node_with(root, key.split("."), value, key)
    return f"# {MANAGED}\n" + yaml.serialize(root, allow_unicode=True)


def _dictionary_with(found: Any, path: list[str], value: str, key: str) -> Any:
    if not path:
        return _unless_given(found, value, key)
    if not isinstance(found or {}, dict):
        return found
    return {**(found or {}), path[0]: _dictionary_with((found or {}).get(path[0]), path[1:], value, key)}


def _node_with(found: yaml.Node | None, path: list[str], value: str, key: str) -> yaml.Node:
    """It copies, since an alias may share a node between two pools."""
    if found is not None and (found.tag == _NULL or not found.value):
        found = None
    if not path:
        return yaml.ScalarNode(_TEXT, _unless_given(found, value, key))
    if found and not isinstance(found, yaml.MappingNode):
        return found
    entries = list(found.value) if found else []
    position = next((n for n, (name, _node) in enumerate(entries) if name.value == path[0]), len(entries))
    child = _node_with(entries[position][1] if position < len(entries) else None, path[1:], value, key)
    entries[position : position + 1] = [(yaml.ScalarNode(_TEXT, path[0]), child)]
    return yaml.MappingNode(_MAP, entries)


def _unless_given(found: object, value: str, key: str) -> str:
    if found:
        raise RefusalError(
            f"The scaler's config has {key}, which scaler_cloud fills in. "
            "Take it out; to keep that group, give its ID as `adopt` in scaler_cloud"
        )
    return value
