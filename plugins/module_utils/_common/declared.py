"""Turns what a user declared into typed dataclasses, or refuses it with one sentence for each fault.

pydantic does the checking, but the types are the standard library's, so they import without it.
"""

from __future__ import annotations

import dataclasses
import difflib
import typing
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from .errors import RefusalError

T = TypeVar("T")

_SECRET_WORDS = ("password", "secret", "token", "key")


class Declared:
    """A base for such dataclasses. Their `__post_init__` may raise a ValueError that says how to fix the value."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


def parse(kind: type[T], value: object, variable: str) -> T:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise RefusalError("\n".join(_describe(kind, variable, detail) for detail in error.errors())) from None


def _describe(kind: object, variable: str, detail: Mapping[str, Any]) -> str:
    steps = detail["loc"]
    path = variable + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    if detail["type"] == "unexpected_keyword_argument":
        known = _keys_at(kind, steps[:-1])
        nearest = difflib.get_close_matches(str(steps[-1]), known, n=1)
        fix = f"did you mean {nearest[0]}?" if nearest else f"the keys here are {', '.join(known)}"
        return f"{path} is not a setting; {fix}"
    if detail["type"] == "missing":
        return f"{path} is missing; it is required"
    if detail["type"] == "dataclass_type":
        return f"{path} must be a dictionary, with keys such as {', '.join(_keys_at(kind, steps)[:3])}"
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    # Only a plain value is quoted: a whole entry may hold a secret.
    if isinstance(detail["input"], (dict, list)) or any(word in path.lower() for word in _SECRET_WORDS):
        return f"{path}: {problem}"
    return f"{path} is {detail['input']!r}: {problem}"


def _keys_at(kind: object, steps: Sequence[str | int]) -> list[str]:
    found = _dataclass_in(kind)
    hints = typing.get_type_hints(found) if found else {}
    for position, step in enumerate(steps):
        if isinstance(step, str) and step in hints:
            return _keys_at(hints[step], steps[position + 1 :])
    return [field.name for field in dataclasses.fields(found) if field.init] if found else []


def _dataclass_in(kind: object) -> Any:
    """Looks through `list[...]`, `dict[...]` and `... | None`."""
    if dataclasses.is_dataclass(kind):
        return kind
    return next(filter(None, map(_dataclass_in, typing.get_args(kind))), None)
