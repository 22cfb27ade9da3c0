"""How we know our own. Each mark is part of the call that creates the thing, so nothing of ours is ever unmarked."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass

from .declared import Configuration

_MARK = re.compile(r" ?\(mlfleet\.ops: ([a-z0-9-]+)/([a-z0-9-]+)(, new)?\)")
_CLUSTER = re.compile(r" ?\(mlfleet\.ops cluster: ([a-z0-9_-]+)\)")  # apart, so that earlier versions still know _MARK
_LONGEST_DESCRIPTION = 256
_LETTERS = "bcdfghjklmnpqrstvwxz"  # no vowel and no digit, so that no word or date looks like ours
_CONTENT_LETTERS, _OWNER_LETTERS = 4, 3


@dataclass(frozen=True)
class Mark:
    """In a group's description."""

    owner: str
    name: str
    new: bool = False  # we made the group, and have yet to resume it
    cluster: str = ""  # the huawei_as_group module and the first release name none

    @classmethod
    def found_in(cls, description: str) -> Mark | None:
        match = _MARK.search(description)
        cluster = _CLUSTER.search(description)
        return cls(match[1], match[2], bool(match[3]), cluster[1] if cluster else "") if match else None

    def is_of(self, owner: str, name: str) -> bool:
        return (self.owner, self.name) == (owner, name)

    def put_in(self, description: str) -> str:
        mark = f" (mlfleet.ops: {self.owner}/{self.name}{', new' * self.new})"
        mark += f" (mlfleet.ops cluster: {self.cluster})" if self.cluster else ""
        return (_CLUSTER.sub("", _MARK.sub("", description))[: _LONGEST_DESCRIPTION - len(mark)] + mark).strip()


def configuration_name(owner: str, configuration: Configuration) -> str:
    """A configuration has no description and cannot be changed, so its name ends in its content and its owner."""
    content = json.dumps(configuration.instance_config, sort_keys=True)
    stem = f"{configuration.name}-{_digest(content, _CONTENT_LETTERS)}"
    return stem + _digest(f"{owner}/{stem}", _OWNER_LETTERS)


def declared_name(name: str) -> str | None:
    match = re.fullmatch(rf"([a-z0-9-]+)-[{_LETTERS}]{{{_CONTENT_LETTERS + _OWNER_LETTERS}}}", name)
    return match[1] if match else None


def owns_configuration(owner: str, name: str) -> bool:
    stem, check = name[:-_OWNER_LETTERS], name[-_OWNER_LETTERS:]
    return f"{declared_name(name)}-".startswith(f"{owner}-") and check == _digest(f"{owner}/{stem}", _OWNER_LETTERS)


def _digest(text: str, length: int) -> str:
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in hashlib.sha256(text.encode()).digest()[:length])
