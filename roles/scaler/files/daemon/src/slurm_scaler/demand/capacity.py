"""What is free on each node, kept so that the next node with enough can be found without looking at all."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..slurm.gres import Gres
from ..slurm.model import Shape

_FAN_OUT = 8


@dataclass(eq=False)
class NodeCapacity:
    """What is still free on one node. A node that has yet to register has no name."""

    name: str | None
    shape: Shape
    partitions: frozenset[str]
    cpus: int  # the most that one more job could get
    memory: int
    gres: tuple[Gres, ...] = ()
    pool: str = ""  # of a node that has yet to register
    new: bool = False
    owner: str = ""  # the one user whose jobs may join
    user: str = ""  # whose jobs it has, if they are known to be one user's
    # With OverSubscribe, Slurm hands out a node's CPUs several times over. These are the free ones of each row.
    rows: tuple[int, ...] = ()
    sockets: tuple[int, ...] = ()  # the free cores of each, once a job has been placed on some

    @classmethod
    def empty(
        cls, name: str | None, shape: Shape, partitions: frozenset[str], pool: str = "", new: bool = False
    ) -> NodeCapacity:
        return cls(name, shape, partitions, shape.cpus, shape.memory, shape.gres, pool, new)

    def another(self) -> NodeCapacity:
        return self.empty(None, self.shape, self.partitions, self.pool, self.new)

    def with_memory(self, memory: int) -> NodeCapacity:
        return NodeCapacity(**{**vars(self), "memory": memory})

    @property
    def idle_cpus(self) -> int:
        return min(self.rows) if self.rows else self.cpus

    @property
    def in_use(self) -> bool:
        return self.idle_cpus < self.shape.cpus


class CapacityIndex:
    """Finds nodes for jobs that differ only in how much memory they ask for.

    `max_amount` gives the largest amount that a node could serve, or -1. Free capacity only shrinks, so an old
    answer stays an upper bound. Those bounds are kept in a tree of maximums.
    """

    def __init__(self, nodes: Sequence[NodeCapacity], min_cpus: int, max_amount: Callable[[NodeCapacity], int]) -> None:
        self._nodes = nodes
        self._min_cpus = min_cpus
        self._max_amount = max_amount
        self._unseen = 0  # the first node that is neither in the tree nor known to be useless
        self._indexes: list[int] = []  # of the tree's leaves, among the nodes
        self._levels: list[list[int]] = [[]]

    def next_with(self, start: int, amount: int) -> int:
        """The first index from `start` on that serves that amount, or the number of nodes if there is none."""
        nodes, indexes = self._nodes, self._indexes
        leaf = bisect_left(indexes, start)
        while (leaf := self._next_leaf(leaf, amount)) >= 0:
            if (most := self._max_amount(nodes[indexes[leaf]])) >= amount:
                return indexes[leaf]
            self._set(leaf, most)
        for index in range(self._unseen, len(nodes)):
            if nodes[index].cpus >= self._min_cpus and (most := self._max_amount(nodes[index])) >= 0:
                if most >= amount and index >= start:
                    self._unseen = index
                    return index
                indexes.append(index)
                self._set(len(indexes) - 1, most)
        self._unseen = len(nodes)
        return len(nodes)

    def _next_leaf(self, position: int, amount: int) -> int:
        if not self._indexes or self._levels[-1][0] < amount:
            return -1
        depth = 0
        while True:
            level = self._levels[depth]
            end = min((position // _FAN_OUT + 1) * _FAN_OUT, len(level))
            while position < end and level[position] < amount:
                position += 1
            if position < end:
                if not depth:
                    return position
                depth, position = depth - 1, position * _FAN_OUT
            elif end == len(level):
                return -1
            else:
                depth, position = depth + 1, end // _FAN_OUT

    def _set(self, position: int, value: int) -> None:
        for level in self._levels:
            if position == len(level):
                level.append(value)
            elif level[position] == value:
                return
            else:
                level[position] = value
            position //= _FAN_OUT
            value = max(level[position * _FAN_OUT : (position + 1) * _FAN_OUT])
        if len(self._levels[-1]) > 1:
            self._levels.append([value])
