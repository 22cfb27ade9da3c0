"""Whether a node's features satisfy a job's --constraint."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache


@lru_cache(maxsize=4096)
def satisfied(constraint: str, features: frozenset[str]) -> bool:
    """Counts, as in `a*2`, are dropped: every node of the job is asked for the feature."""
    return _evaluate(iter(re.findall(r"[&,|()\[\]]|[^&,|()\[\]\s]+", constraint)), features)


def _evaluate(tokens: Iterator[str], features: frozenset[str]) -> bool:
    # Slurm gives & and | the same precedence, and reads from left to right.
    result, either = True, False
    enclosing: list[tuple[bool, bool]] = []
    for token in tokens:
        if token in "&,|":
            either = token == "|"
        elif token in "([":
            enclosing.append((result, either))
            result, either = True, False
        elif not token.startswith("*"):
            if token in ")]":
                value = result
                result, either = enclosing.pop() if enclosing else (True, False)
            else:
                value = token.partition("*")[0] in features
            result = (result or value) if either else (result and value)
    return result
