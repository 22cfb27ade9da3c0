"""What is free on each node, kept so that the next node with enough can be found without looking at all."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..slurm.gres import Gres
from ..slurm.model import Shape

_FAN_OUT = 8


@dataclass(eq=False)
class Room:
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
    ) -> Room:
        return cls(name, shape, partitions, shape.cpus, shape.memory, shape.gres, pool, new)

    def another(self) -> Room:
        shape = self.shape
        return Room(None, shape, self.partitions, shape.cpus, shape.memory, shape.gres, self.pool, self.new)

    def with_memory(self, memory: int) -> Room:
        return Room(**{**vars(self), "memory": memory})

    @property
    def idle_cpus(self) -> int:
        return min(self.rows) if self.rows else self.cpus

    @property
    def in_use(self) -> bool:
        return self.idle_cpus < self.shape.cpus


class Finder:
    """Finds rooms for jobs that differ only in how much memory they ask for.

    `most_of` gives the largest amount that a room could serve, or -1. Rooms only shrink, so what it once gave stays
    an upper bound. Those bounds are kept in a tree of maximums.
    """

    def __init__(self, rooms: Sequence[Room], least_cpus: int, most_of: Callable[[Room], int]) -> None:
        self._rooms = rooms
        self._least_cpus = least_cpus
        self._most_of = most_of
        self._unseen = 0  # the first room that is neither in the tree nor known to be useless
        self._indexes: list[int] = []  # of the tree's leaves, among the rooms
        self._levels: list[list[int]] = [[]]

    def next_with(self, start: int, amount: int) -> int:
        """The first index from `start` on that serves that amount, or the number of rooms if there is none."""
        rooms, indexes = self._rooms, self._indexes
        leaf = bisect_left(indexes, start)
        while (leaf := self._next_leaf(leaf, amount)) >= 0:
            if (most := self._most_of(rooms[indexes[leaf]])) >= amount:
                return indexes[leaf]
            self._set(leaf, most)
        for index in range(self._unseen, len(rooms)):
            if rooms[index].cpus >= self._least_cpus and (most := self._most_of(rooms[index])) >= 0:
                if most >= amount and index >= start:
                    self._unseen = index
                    return index
                indexes.append(index)
                self._set(len(indexes) - 1, most)
        self._unseen = len(rooms)
        return len(rooms)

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
