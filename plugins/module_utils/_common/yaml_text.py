"""YAML files as editors and input methods save them: read, or refused with the line and the cause.

No message quotes a value, which may be a secret.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import yaml

MAX_BYTES = 256 * 1024
_MAX_DEPTH = 50
_MAX_VALUES = 20_000
_MAX_FAULTS = 10
TAG = "tag:yaml.org,2002:"

_KEY = r"""[ \t]*(?:- +)?["']?[A-Za-z_$][A-Za-z0-9_.-]*["']? *"""
_TYPOS = (
    (re.compile(rf"{_KEY}([\uff1a\ufe55\ufe13\u2236])"), "after its key; type ': ' instead"),
    (re.compile(rf"{_KEY}:([\u3000\u00a0])"), "after its colon; type a plain space instead"),
    (re.compile(r" *([\u3000\u00a0])"), "in its indentation; type plain spaces instead"),
    (re.compile(r" *(\uff03)"), "before its comment; type '#' instead"),
    (
        re.compile(rf"(?! *description:){_KEY}: +([\u201c\u2018])[^#]*[\u201d\u2019] *(?:#|$)"),
        "around its value; type straight quotes instead",
    ),
)
_LOOK_ALIKE = re.compile(r"[\u00a0\u2018\u2019\u201c\u201d\u3000-\u3002\u3010\u3011\uff01-\uff5e]")
_UP_TO_A_QUOTATION = re.compile(r"""(?:[^'"]|'(?:\\t|<[\w ]+>|[:,\]}])')*""")


class SavedTextError(Exception):
    def __init__(self, *faults: str, line: int | None = None) -> None:
        super().__init__("; ".join(faults))
        self.faults = list(faults)
        self.line = line  # where the parser gave up, if that is all that is known


class Key(str):
    """A key that knows its place in the file."""

    line: int


def as_text(content: bytes) -> str:
    """The file as PyYAML decodes it."""
    import yaml

    class Reader(yaml.reader.Reader):
        def check_printable(self, data: str) -> None:
            """The parser does it later, when there is a text in which to count lines."""

    if len(content) > MAX_BYTES:
        raise SavedTextError(f"the file is larger than {MAX_BYTES // 1024} KiB; is it the right one?")
    try:
        return str(Reader(content).buffer).removeprefix("\ufeff").removesuffix("\0")
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise SavedTextError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def look_alike(text: str) -> str | None:
    """Names the first character that a Chinese input method or a web page has put in place of an ASCII one."""
    found = _LOOK_ALIKE.search(text)
    return _name(found[0]) if found else None


def _name(character: str) -> str:
    name = unicodedata.name(character).lower().replace("fullwidth", "full-width")
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(character):04X})"


def load_as_text(content: bytes) -> Any:
    """Dictionaries and lists in which every value is text or None, so that `0123` and `no` stay as they are written."""
    import yaml

    def value_of(node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [value_of(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            yaml.SafeLoader("").flatten_mapping(node)  # applies `<<:`
            return {key_of(key): value_of(value) for key, value in node.value}
        return None if node.tag == f"{TAG}null" else node.value

    def key_of(node: yaml.Node) -> Key:
        key = Key(node.value if isinstance(node, yaml.ScalarNode) else "")
        key.line = node.start_mark.line + 1
        return key

    try:
        return value_of(root) if (root := compose(content)) else None
    except yaml.constructor.ConstructorError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SavedTextError(f"line {line} gives `<<:` a value that has no keys; give it an alias of keys") from None


def compose(content: bytes) -> yaml.Node | None:
    """The node tree. It is safe to walk: it is not deep, and its aliases neither loop nor multiply."""
    import yaml

    text = as_text(content)
    lines = text.splitlines()
    scalars: list[yaml.ScalarEvent] = []
    try:
        _check_growth(text, scalars)
        root: yaml.Node | None = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # A plain scalar may have swallowed the line that is at fault.
        typos = list(_typos(lines, [scalar for scalar in scalars if scalar.style]))
        raise (SavedTextError(*typos[:_MAX_FAULTS]) if typos else _not_yaml(lines, error)) from None
    except yaml.reader.ReaderError as error:
        if not error.character:
            raise SavedTextError("the file is not UTF-8 text; save it as UTF-8") from None
        line = len(f"{text.partition(chr(error.character))[0]}.".splitlines())
        raise SavedTextError(f"line {line} has the control character U+{error.character:04X}; delete it") from None
    except (ValueError, OverflowError):
        raise SavedTextError(
            "a value in double quotes has a backslash that escapes nothing; use single quotes"
        ) from None
    # A file with such a typo may still parse, with a key and its value as one word.
    if faults := list(_typos(lines, scalars)) or list(dict.fromkeys(_repeated_keys(root))):
        raise SavedTextError(*faults[:_MAX_FAULTS])
    return root


def _repeated_keys(node: yaml.Node | None) -> Iterator[str]:
    """YAML would let the last one win, and silently drop all that is under the first."""
    import yaml

    first_lines: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        line = key.start_mark.line + 1
        if isinstance(key, yaml.ScalarNode) and key.tag != f"{TAG}merge":
            if key.value in first_lines:
                name = f" {key.value}" if is_safe_to_quote(key.value) else ""
                yield f"line {line} repeats the key{name} of line {first_lines[key.value]}; keep one"
            first_lines[key.value] = line
        yield from _repeated_keys(value)
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        yield from _repeated_keys(item)


def is_safe_to_quote(key: str) -> bool:
    """After a typo, what YAML takes for a key may be a whole line, with a secret in it."""
    return bool(re.fullmatch(r"[A-Za-z_.-]{1,40}", key))


@dataclass
class _Size:
    values: int = 1
    characters: int = 0
    depth: int = 0

    def add(self, part: _Size) -> None:
        self.values += part.values
        self.characters += part.characters
        self.depth = max(self.depth, part.depth + 1)


def _check_growth(text: str, scalars: list[yaml.ScalarEvent]) -> None:
    """Measures what the aliases stand for without expanding them, and collects the scalars on the way."""
    import yaml

    endless = _Size(_MAX_VALUES)
    opened: list[tuple[str | None, _Size]] = [(None, _Size())]
    anchored: dict[str | None, _Size] = {}
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = endless  # for an alias inside it
            opened.append((event.anchor, _Size()))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, closed = opened.pop()
            anchored[anchor] = closed
            opened[-1][1].add(closed)
        elif isinstance(event, yaml.ScalarEvent):
            scalars.append(event)
            anchored[event.anchor] = _Size(characters=len(event.value))
            opened[-1][1].add(anchored[event.anchor])
        elif isinstance(event, yaml.AliasEvent):
            opened[-1][1].add(anchored.get(event.anchor, _Size()))

        size, line = opened[-1][1], event.start_mark.line + 1 if event.start_mark else 1
        if len(opened) + size.depth > _MAX_DEPTH:
            raise SavedTextError(f"line {line} is nested too deeply")
        if size.values > _MAX_VALUES or size.characters > MAX_BYTES:
            raise SavedTextError(
                f"line {line} takes the file past {_MAX_VALUES} values or {MAX_BYTES // 1024} KiB; "
                "look for an alias that repeats itself"
            )


def _typos(lines: list[str], scalars: list[yaml.ScalarEvent]) -> Iterator[str]:
    prose: set[int] = set()
    for scalar in scalars:
        if (start := scalar.start_mark) and (end := scalar.end_mark):
            prose.update(range(start.line + 1, end.line + bool(end.column)))
            # A password such as !x or &x would be read as a tag or an anchor, and lost.
            if (scalar.tag or "").startswith("!") or (scalar.anchor and not scalar.value and not scalar.style):
                yield f"line {start.line + 1} has a value that starts with ! or &; put it in quotes"
    for index, line in enumerate(lines):
        for pattern, fix in () if index in prose else _TYPOS:
            if found := pattern.match(line):
                yield f"line {index + 1} has {_name(found[1])} {fix}"


def _not_yaml(lines: list[str], error: yaml.MarkedYAMLError) -> SavedTextError:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    line = "".join(lines[number - 1 : number])
    if re.match(r" *\t", line):
        problem = "it is indented with a tab; use spaces"
    elif line.startswith("```"):
        problem = "it is the fence of a Markdown block; delete it"
    elif line.startswith("---"):
        problem = "it starts a second document; keep one"
    elif character := look_alike(line.partition(" #")[0]):
        problem = f"it has {character}; type it in ASCII"
    else:
        problem = _without_quotations(error.problem or "")
    return SavedTextError(f"line {number} is not valid YAML: {problem}", line=number)


def _without_quotations(problem: str) -> str:
    """PyYAML quotes its own tokens, which may stay, and the file's text, which may not."""
    kept = _UP_TO_A_QUOTATION.findall(problem)[0]
    return problem if kept == problem else f"{kept}..."
