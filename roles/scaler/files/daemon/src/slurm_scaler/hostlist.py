"""Slurm's node lists, such as `hpc-[0001-0004],login`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

_PLAIN_NAME = re.compile(r"[\w.-]+")


@lru_cache(maxsize=4096)
def expand(expression: str) -> frozenset[str]:
    if not expression:
        return frozenset()
    if _PLAIN_NAME.fullmatch(expression):
        return frozenset([expression])
    try:
        return frozenset(NodeSet(expression, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise ValueError(str(error)) from None


def fold(names: Iterable[str]) -> str:
    """The short form, for people. Commands get plain comma lists."""
    return _fold(frozenset(names))


@lru_cache(maxsize=16)
def _fold(names: frozenset[str]) -> str:
    return str(NodeSet.fromlist(list(names), resolver=RESOLVER_NOGROUP))
