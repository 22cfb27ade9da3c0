"""Puts the groups' IDs into the scaler's config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from ...module_utils._common.errors import RefusalError
from ...module_utils._common.files import MANAGED
from ...module_utils._common.yaml_text import SavedTextError, load_as_text
from .._common.variables import plain


def config_with(config: object, settings: Mapping[str, str]) -> object:
    """The config in the form that it came in, with values for dotted keys. What is malformed is left to the schema."""
    if not settings:
        return config
    try:
        sections = load_as_text(config.encode(errors="surrogateescape")) if isinstance(config, str) else config
    except SavedTextError:
        return config
    if not isinstance(sections, Mapping):
        return config
    sections = plain(sections)
    for key, value in plain(settings).items():
        sections = _with_value(sections, key.split("."), value, key)
    if isinstance(config, str):
        return f"# {MANAGED}\n" + yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)
    return sections


def _with_value(found: Any, path: list[str], value: str, key: str) -> Any:
    if not path and found:
        raise RefusalError(
            f"The scaler's config has {key}, which scaler_cloud fills in. "
            "Take it out; to keep that group, give its ID as `adopt` in scaler_cloud"
        )
    if not path:
        return value
    if not isinstance(found or {}, dict):
        return found
    return {**(found or {}), path[0]: _with_value((found or {}).get(path[0]), path[1:], value, key)}
