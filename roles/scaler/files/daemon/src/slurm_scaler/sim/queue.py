"""The waiting jobs of the simulated Slurm, kept so that a pass does not visit those that cannot start."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..slurm.model import Request

_FIRST_LEAF = 2**22  # more than there are jobs


class JobSpec(NamedTuple):
    partition: str
    request: Request


class Queue:
    """Jobs are numbered in order of arrival."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[Request, _Line]] = {}  # by partition

    @property
    def partitions(self) -> list[str]:
        """Those in which a job waits."""
        return list(self._lines)

    def add(self, number: int, spec: JobSpec) -> None:
        lines, kind = self._lines.setdefault(spec.partition, {}), _with_memory(spec.request, 1)
        if kind not in lines:
            lines[kind] = _Line(spec.partition, kind)
        lines[kind].set(number, spec.request.memory_per_cpu or spec.request.memory_per_node)

    def remove(self, number: int, spec: JobSpec) -> None:
        lines, kind = self._lines[spec.partition], _with_memory(spec.request, 1)
        lines[kind].set(number, math.inf)
        if lines[kind].is_empty:
            del lines[kind]
        if not lines:
            del self._lines[spec.partition]

    def candidates(self, free_cpus: int, fits: Callable[[JobSpec], object]) -> Iterator[int]:
        """In order of arrival, every job that fits at its turn, and a few that no longer do. Nodes may only fill."""
        lines = [line for lines in self._lines.values() for line in lines.values() if line.cpus <= free_cpus]
        return heapq.merge(*(line.candidates(fits) for line in lines))


class _Line:
    """Jobs that differ in memory at most: the leaves of a binary tree, whose nodes hold the least memory below."""

    def __init__(self, partition: str, kind: Request) -> None:
        self.cpus = kind.tasks * kind.cpus_per_task
        self._partition = partition
        self._kind = kind
        self._least: dict[int, float] = {}  # node n has the children 2n and 2n + 1

    @property
    def is_empty(self) -> bool:
        return not self._least

    def set(self, number: int, memory: float) -> None:
        """Infinite memory marks an empty leaf."""
        node, least = _FIRST_LEAF + number, self._least
        while node and least.get(node, math.inf) != memory:
            if memory == math.inf:
                del least[node]
            else:
                least[node] = memory
            memory = min(memory, least.get(node ^ 1, math.inf))
            node //= 2

    def candidates(self, fits: Callable[[JobSpec], object]) -> Iterator[int]:
        to_visit, too_much, fitted = [1], math.inf, -1.0
        while to_visit:
            node = to_visit.pop()
            if (memory := self._least.get(node, math.inf)) >= too_much:
                continue
            if memory > fitted and not fits(JobSpec(self._partition, _with_memory(self._kind, int(memory)))):
                too_much = memory
            elif node < _FIRST_LEAF:
                fitted = max(fitted, memory)
                to_visit += (2 * node + 1, 2 * node)
            else:
                yield node - _FIRST_LEAF
                fitted = -1  # jobs have started meanwhile


def _with_memory(request: Request, memory: int) -> Request:
    """A job that asks for none takes a whole node's, so it stays apart from those that do."""
    if request.memory_per_cpu:
        return request._replace(memory_per_cpu=memory)
    return request._replace(memory_per_node=memory) if request.memory_per_node else request
