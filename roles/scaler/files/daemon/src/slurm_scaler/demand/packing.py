"""Places jobs on nodes as Slurm would, and opens a new node only where the others have no room."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..slurm import gres
from ..slurm.model import Config, Partition, Request
from . import constraints
from .rooms import Room, Rooms


class Placement(NamedTuple):
    request: Request
    partition: Partition
    tasks: dict[Room, int]
    opened: list[Room]  # those of its rooms that would have to be bought


@dataclass
class _Search:
    """For the jobs of one task that are alike."""

    cpus: int  # the least that a room must have
    memory: int
    index: int = 0  # no earlier room is of use
    fits_new: Room | None = None


class Packer:
    """First fit, in the order in which the rooms are given."""

    def __init__(self, config: Config, rooms: Iterable[Room]) -> None:
        self._config = config
        self._rooms = Rooms(rooms)
        self._by_name = {room.name: room for room in self._rooms if room.name}
        # A room that was useless to a request stays so, and need not be looked at again.
        self._first_useful: dict[tuple[Request, str, int], int] = {}
        self._searches: dict[tuple[Request, str], _Search] = {}

    def new_nodes_alone(self, request: Request, partition: Partition, new_node: Room) -> int | None:
        """How many new nodes would run the job with no help from others, or None if no number would."""
        per_node = self.tasks_that_fit(request, partition, new_node)
        count = max(math.ceil(request.tasks / per_node), request.min_nodes) if per_node else None
        return count if count and count <= _node_limit(request, partition) else None

    def find(
        self,
        request: Request,
        partition: Partition,
        new_node: Room | None,
        avoid: Container[Room] = (),
        cheaper: Iterable[Room] = (),
    ) -> Placement | None:
        """Room for the whole job: what there is, then the `cheaper` new nodes, then copies of `new_node`.

        Nothing is taken yet.
        """
        if request.tasks == 1 and request.min_nodes == 1 and not (request.required_nodes or avoid or cheaper):
            return self._find_one(request, partition, new_node)
        per_new_node = self.tasks_that_fit(request, partition, new_node) if new_node else 0
        chosen = self._required(request, partition)
        if chosen is None:
            return None
        self._add_rooms(chosen, request, partition, per_new_node, avoid)
        missing_tasks, opened = request.tasks - sum(chosen.values()), []
        for room in cheaper:
            if missing_tasks <= 0 and len(chosen) >= request.min_nodes:
                break
            chosen[room] = self.tasks_that_fit(request, partition, room)
            missing_tasks -= chosen[room]
            opened.append(room)
        to_open = max(request.min_nodes - len(chosen), math.ceil(missing_tasks / max(per_new_node, 1)), 0)
        if (to_open and not per_new_node) or len(chosen) + to_open > _node_limit(request, partition):
            return None
        copies = [new_node.another() for _index in range(to_open)] if new_node else []
        chosen.update(dict.fromkeys(copies, per_new_node))

        unplaced = request.tasks
        for position, (room, capacity) in enumerate(chosen.items(), 1):
            chosen[room] = min(capacity, unplaced - (len(chosen) - position))  # each later node keeps one task
            unplaced -= chosen[room]
        return Placement(request, partition, chosen, opened + copies)

    def _find_one(self, request: Request, partition: Partition, new_node: Room | None) -> Placement | None:
        """Most of a long queue is jobs of one task, for which the first room that fits will do."""
        rooms, key = self._rooms, (request, partition.name)
        if not (search := self._searches.get(key)):
            search = self._searches[key] = _Search(*self._least_room(request, 1))
        while (index := rooms.next_with(search.index, search.cpus, search.memory)) < len(rooms):
            search.index = index
            if self.tasks_that_fit(request, partition, rooms[index]):
                return Placement(request, partition, {rooms[index]: 1}, [])
            search.index += 1
        search.index = index
        if new_node and search.fits_new is not new_node and self.tasks_that_fit(request, partition, new_node):
            search.fits_new = new_node
        if new_node and search.fits_new is new_node:
            room = new_node.another()
            return Placement(request, partition, {room: 1}, [room])
        return None

    def _least_room(self, request: Request, tasks: int) -> tuple[int, int]:
        """The CPUs and the memory without which a room cannot take that many tasks."""
        cpus = max(tasks * request.cpus_per_task, request.min_cpus_per_node)
        return cpus, (request.memory_per_node or request.memory_per_cpu * cpus) * self._config.allocates_memory

    def take(self, placement: Placement) -> None:
        self._rooms += placement.opened
        for room, tasks in placement.tasks.items():
            self._take(placement.request, room, tasks)

    def cpus_of(self, placement: Placement) -> int:
        return sum(self._cpus_for(placement.request, room, tasks) for room, tasks in placement.tasks.items())

    def close(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._by_name:
                self._by_name[name].cpus = 0

    def _required(self, request: Request, partition: Partition) -> dict[Room, int] | None:
        chosen: dict[Room, int] = {}
        for name in sorted(request.required_nodes):
            room = self._by_name.get(name)
            capacity = self.tasks_that_fit(request, partition, room) if room else 0
            if room is None or not capacity:
                return None
            chosen[room] = capacity
        return chosen

    def _add_rooms(
        self, chosen: dict[Room, int], request: Request, partition: Partition, per_new_node: int, avoid: Container[Room]
    ) -> None:
        """Adds rooms that exist, with the tasks that each could take, such that new nodes can still do the rest."""
        limit, key = _node_limit(request, partition), (request, partition.name, per_new_node)
        index = self._first_useful.get(key, 0)
        all_useless_so_far = not chosen
        unplaced = request.tasks - sum(chosen.values())
        while len(chosen) < limit and (unplaced > 0 or len(chosen) < request.min_nodes):
            least = _least_useful_share(unplaced, limit - len(chosen), per_new_node)
            index = self._rooms.next_with(index, *self._least_room(request, least))
            if all_useless_so_far:
                self._first_useful[key] = index
            if index == len(self._rooms):
                return
            room = self._rooms[index]
            capacity = self.tasks_that_fit(request, partition, room)
            if capacity >= least:
                all_useless_so_far = False
                if room not in chosen and room not in avoid:
                    chosen[room] = capacity
                    unplaced -= capacity
            index += 1

    def tasks_that_fit(self, request: Request, partition: Partition, room: Room) -> int:
        if not room.cpus or not _admits(room, request, partition):
            return 0
        cpus = room.cpus
        if self._config.allocates_memory:
            if request.memory_per_cpu:
                cpus = min(cpus, room.memory // request.memory_per_cpu * _cpus_per_thread(request, room))
            elif room.memory < (request.memory_per_node or room.shape.memory):
                return 0
        elif request.memory_per_node > room.shape.memory:
            return 0
        if request.exclusive and cpus < room.shape.cpus:
            return 0
        if partition.max_cpus_per_node is not None:
            cpus = min(cpus, partition.max_cpus_per_node - (room.shape.cpus - room.cpus))
        cpus -= cpus % self._cpus_per_unit(room)
        if cpus < max(request.min_cpus_per_node, 1):
            return 0
        tasks = min(cpus // _cpus_per_task(request, room), request.tasks_per_node or request.tasks)
        return _within_gres(request, room, tasks) if request.gres_per_node or request.gres_per_task else tasks

    def _take(self, request: Request, room: Room, tasks: int) -> None:
        cpus = self._cpus_for(request, room, tasks)
        room.cpus -= cpus
        room.owner = request.owner
        if room.gres:
            room.gres = gres.less(gres.less(room.gres, request.gres_per_node), request.gres_per_task, tasks)
        if self._config.allocates_memory:
            by_cpu = request.memory_per_cpu * cpus // _cpus_per_thread(request, room)
            room.memory -= by_cpu or request.memory_per_node or room.shape.memory
            if room.memory <= 0:
                room.cpus = 0

    def _cpus_for(self, request: Request, room: Room, tasks: int) -> int:
        if request.exclusive:
            return room.shape.cpus
        unit = self._cpus_per_unit(room)
        return math.ceil(max(tasks * _cpus_per_task(request, room), request.min_cpus_per_node) / unit) * unit

    def _cpus_per_unit(self, room: Room) -> int:
        """Under CR_Core a job gets whole cores, so on a node with two threads each, one CPU costs two."""
        return room.shape.cpus_per_core if self._config.allocates_cores else 1


def _least_useful_share(tasks: int, nodes_left: int, per_new_node: int) -> int:
    """A node that takes fewer would leave more tasks than the job's remaining nodes can hold."""
    if not per_new_node:
        return max(tasks, 1) if nodes_left == 1 else 1
    return max(min(tasks - (nodes_left - 1) * per_new_node, per_new_node), 1)


def _admits(room: Room, request: Request, partition: Partition) -> bool:
    if partition.name not in room.partitions or room.name in request.excluded_nodes:
        return False
    if room.owner != request.owner and room.cpus < room.shape.cpus:
        return False
    return not request.constraint or constraints.satisfied(request.constraint, room.shape.features)


def _within_gres(request: Request, room: Room, tasks: int) -> int:
    if any(gres.amount(room.gres, wanted) < wanted.count for wanted in request.gres_per_node):
        return 0
    return min([tasks, *(gres.amount(room.gres, wanted) // wanted.count for wanted in request.gres_per_task)])


def _cpus_per_thread(request: Request, room: Room) -> int:
    """A job that uses one thread of each core keeps the others from everyone else."""
    return math.ceil(room.shape.cpus_per_core / request.threads_per_core) if request.threads_per_core else 1


def _cpus_per_task(request: Request, room: Room) -> int:
    least = math.ceil(room.shape.cpus_per_core / request.tasks_per_core) if request.tasks_per_core else 1
    return max(request.cpus_per_task * _cpus_per_thread(request, room), least)


def _node_limit(request: Request, partition: Partition) -> int:
    return min(request.tasks, request.max_nodes or request.tasks, partition.max_nodes or request.tasks)
