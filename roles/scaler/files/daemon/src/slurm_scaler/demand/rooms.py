"""What is free on each node, kept so that the next node with enough can be found without looking at all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..slurm.gres import Gres
from ..slurm.model import Shape

_BLOCK = 64


@dataclass(eq=False)
class Room:
    """What is still free on one node. A node that has yet to register has no name."""

    name: str | None
    shape: Shape
    partitions: frozenset[str]
    cpus: int
    memory: int
    gres: tuple[Gres, ...] = ()
    pool: str = ""  # of a node that has yet to register
    new: bool = False
    owner: str = ""

    @classmethod
    def empty(
        cls, name: str | None, shape: Shape, partitions: frozenset[str], pool: str = "", new: bool = False
    ) -> Room:
        return cls(name, shape, partitions, shape.cpus, shape.memory, shape.gres, pool, new)

    def another(self) -> Room:
        shape = self.shape
        return Room(None, shape, self.partitions, shape.cpus, shape.memory, shape.gres, self.pool, self.new)


class Rooms(list[Room]):
    """Rooms only shrink, so what a block of them once lacked, it lacks for good."""

    def __init__(self, rooms: Iterable[Room]) -> None:
        super().__init__(room for room in rooms if room.cpus > 0)
        self._best: dict[int, dict[int, int]] = {}  # by block, then by CPUs: the most memory beside at least so many
        self._first_open = 0

    def next_with(self, start: int, cpus: int, memory: int) -> int:
        """The first index from `start` on with that much free, or the length if there is none."""
        size = len(self)
        while self._first_open < size and not self[self._first_open].cpus:
            self._first_open += 1
        index = max(start, self._first_open)
        while index < size:
            block, end = index // _BLOCK, (index // _BLOCK + 1) * _BLOCK
            best = self._best.get(block)
            if best is None or best.get(cpus, -1) >= memory:
                for candidate in range(index, min(end, size)):
                    if self[candidate].cpus >= cpus and self[candidate].memory >= memory:
                        return candidate
                if end <= size:
                    self._best[block] = _best_of(self[end - _BLOCK : end])
            index = end
        return size


def _best_of(rooms: Iterable[Room]) -> dict[int, int]:
    most: dict[int, int] = {}
    for room in rooms:
        if room.cpus and room.memory > most.get(room.cpus, -1):
            most[room.cpus] = room.memory
    for cpus in range(max(most, default=0) - 1, 0, -1):
        most[cpus] = max(most.get(cpus, -1), most.get(cpus + 1, -1))
    return most
