"""Reads an `az ml` YAML file as editors really save it, and names what is wrong with one."""

from __future__ import annotations

import codecs
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._outcome import RefusalError

_LARGEST_BYTES = 256 * 1024
_MOST_VALUES = 20_000
_KEY_AND_WIDE_COLON = re.compile(r"""\s*(?:- +)?["']?[A-Za-z_$][A-Za-z0-9_.-]*["']? *([\uff1a\ufe55\ufe13\u2236])""")
_WIDE_INDENT = re.compile(r" *([\u3000\u00a0])\s*[^\s#]")
_PLACEHOLDER = re.compile(r"\{\{ *\w+ *\}\}|<[A-Za-z_]+>")
_FREE_TEXT = ("description", "tags", "properties", "environment_variables", "conda_file")


def read(path: Path) -> dict[str, Any]:
    import yaml

    text = _decode(path)
    lines = text.split("\n")
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        _refuse_look_alikes(path, text, parses=False)
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise RefusalError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
        if found := _PLACEHOLDER.search("".join(lines[mark.line : mark.line + 1])):
            raise RefusalError(
                f"{path}, line {mark.line + 1}: {found[0]} is an unfilled placeholder; write its value there"
            ) from None
        # The error's own text quotes the line, which may hold a secret.
        raise RefusalError(f"{path}, line {mark.line + 1}: not valid YAML: {getattr(error, 'problem', '')}") from None
    _refuse_look_alikes(path, text, parses=True)
    if not isinstance(document, dict):
        raise RefusalError(f"{path} holds no settings; it must be an endpoint's or a deployment's YAML file")
    _refuse_endless_aliases(path, document)
    return document


def refuse_placeholders(path: Path, value: object, key: str = "") -> None:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _FREE_TEXT:
                refuse_placeholders(path, item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            refuse_placeholders(path, item, key)
    elif isinstance(value, str) and (found := _PLACEHOLDER.search(value)):
        raise RefusalError(
            f"{path}: {key} has the unfilled placeholder {found[0]}; give its value there or in the inventory"
        )


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise RefusalError(f"Cannot read {path}: {error.strerror}") from None
    if len(content) > _LARGEST_BYTES:
        raise RefusalError(f"{path} is over {_LARGEST_BYTES // 1024} KiB, which is too large for an az ml file")
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RefusalError(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8") from None


def _refuse_look_alikes(path: Path, text: str, parses: bool) -> None:
    """Such a file may well parse, with the key and its value as one word."""
    import yaml

    prose: set[int] = set()
    with suppress(yaml.YAMLError, ValueError):
        for token in yaml.scan(text):
            if isinstance(token, yaml.ScalarToken) and (parses or not token.plain):
                prose.update(range(token.start_mark.line + 1, token.end_mark.line + bool(token.end_mark.column)))
    for index, line in enumerate(text.split("\n")):
        for pattern, mend in ((_KEY_AND_WIDE_COLON, "':' and a space"), (_WIDE_INDENT, "plain spaces")):
            if index not in prose and (found := pattern.match(line)):
                character = f"{unicodedata.name(found[1])} (U+{ord(found[1]):04X})"
                raise RefusalError(f"{path}, line {index + 1}: there is a {character}; write {mend} instead")


def _refuse_endless_aliases(path: Path, document: object) -> None:
    values = [document]
    for value in values:
        if isinstance(value, (dict, list)):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > _MOST_VALUES:
            raise RefusalError(f"{path} expands to over {_MOST_VALUES} values; look for an alias that repeats itself")
