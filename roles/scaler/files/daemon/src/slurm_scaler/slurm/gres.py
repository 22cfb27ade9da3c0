"""Generic resources, such as GPUs, as nodes offer them and jobs ask for them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

_SHARED = "no_consume"


@dataclass(frozen=True, order=True)
class Gres:
    name: str
    type: str = ""  # a request without one takes any
    count: int = 1
    shared: bool = False  # a job needs it, and does not use it up

    def __str__(self) -> str:
        return ":".join(filter(None, (self.name, self.type, _SHARED if self.shared else "", str(self.count))))

    def serves(self, wanted: Gres) -> bool:
        return self.name == wanted.name and wanted.type in ("", self.type)


@lru_cache(maxsize=1024)
def parse(expression: str) -> tuple[Gres, ...]:
    """`gpu:a100:2(S:0-1),mps:200`, without what has a count of zero."""
    items = re.sub(r"\([^)]*\)", "", expression).split(",")
    return tuple(sorted(gres for item in items if item and (gres := _item(item)).count))


@lru_cache(maxsize=1024)
def in_tres(expression: str) -> tuple[Gres, ...]:
    """Those among a job's TRES, which 22.05 writes `gres:gpu:2`, and 24.11 `gres/gpu:2` or `gres/gpu=2`."""
    return parse(",".join(re.findall(r"(?:^|,)gres[:/]([^,]+)", expression)).replace("=", ":"))


def to_text(resources: Iterable[Gres]) -> str:
    return ",".join(map(str, resources))


def amount(offered: Iterable[Gres], wanted: Gres) -> int:
    return sum(gres.count for gres in offered if gres.serves(wanted))


def subtract(offered: tuple[Gres, ...], taken: Iterable[Gres]) -> tuple[Gres, ...]:
    left = list(offered)
    for wanted in taken:
        owed = wanted.count
        for index, gres in enumerate(left):
            if gres.serves(wanted) and not gres.shared:
                left[index], owed = replace(gres, count=max(gres.count - owed, 0)), max(owed - gres.count, 0)
    return tuple(left)


def common(per_node: Iterable[tuple[Gres, ...]]) -> tuple[Gres, ...]:
    """What every one of several nodes has. Where their types differ, it has none."""
    first, *others = distinct = sorted(set(per_node))
    if not others:
        return first
    least = (
        Gres(name, count=min(amount(resources, Gres(name)) for resources in distinct))
        for name in {g.name for g in first}
    )
    return tuple(sorted(gres for gres in least if gres.count))


def _item(item: str) -> Gres:
    name, *rest = filter(None, item.split(":"))
    count = 1
    if rest and (number := re.fullmatch(r"(\d+)([KMGTP]?)", rest[-1], re.IGNORECASE)):
        count, rest = int(number[1]) * 1024 ** " KMGTP".index(number[2].upper() or " "), rest[:-1]
    return Gres(name, next((part for part in rest if part != _SHARED), ""), count, _SHARED in rest)
