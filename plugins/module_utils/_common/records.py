"""Dataclasses that are kept as JSON files between runs."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any, TypeVar

from .errors import RefusalError
from .files import File, read_file, write_file

T = TypeVar("T")

# By the annotation's first word, since Python 3.9 cannot evaluate `str | None`.
_JSON_TYPES: dict[str, Any] = {"str": str, "bool": int, "int": int, "float": (int, float), "list": list, "dict": dict}


class DamagedRecordError(RefusalError):
    """The file exists, and is not a record of its kind."""


def load(kind: type[T], path: Path) -> T | None:
    """Skips fields that it does not know, since a newer version may have written the file."""
    if not (file := read_file(path)):
        return None
    try:
        if not dataclasses.is_dataclass(kind):  # a dict, with keys of the user's choice
            return kind(**json.loads(file.content))
        annotations = {field.name: str(field.type) for field in dataclasses.fields(kind)}
        values = {name: value for name, value in json.loads(file.content).items() if name in annotations}
        for name, value in values.items():
            if not _has_type(value, annotations[name]):
                raise TypeError(name)
        return kind(**values)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise DamagedRecordError(f"The file {path} is damaged. Delete it, and try again.") from None


def _has_type(value: Any, annotation: str) -> bool:
    kind, _bracket, inner = annotation.partition("[")
    if not isinstance(value, _JSON_TYPES.get(kind, object)):
        return False
    return kind != "list" or all(_has_type(item, inner.removesuffix("]")) for item in value)


def load_if_intact(kind: type[T], path: Path) -> T | None:
    """For a record that is about to be replaced or deleted."""
    try:
        return load(kind, path)
    except DamagedRecordError:
        return None


def as_file(record: Any) -> File:
    values = record if isinstance(record, dict) else dataclasses.asdict(record)
    text = json.dumps(values, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    return File(text.encode(errors="backslashreplace"), 0o600)


def save(path: Path, record: Any) -> None:
    write_file(path, as_file(record))
