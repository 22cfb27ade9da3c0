"""Most of a large cluster reads the same from one round to the next, and need not be parsed again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

Record = TypeVar("Record", bound=Hashable)
Parsed = TypeVar("Parsed")


class Memo(Generic[Record, Parsed]):
    """Unlike an LRU cache it keeps exactly the last read, so its size follows the cluster's."""

    def __init__(self, parse: Callable[[Record], Parsed]) -> None:
        self._parse = parse
        self._last: dict[Record, Parsed] = {}

    def parse_all(self, records: Iterable[Record]) -> list[Parsed]:
        last = self._last
        self._last = {record: last[record] if record in last else self._parse(record) for record in records}
        return list(self._last.values())
