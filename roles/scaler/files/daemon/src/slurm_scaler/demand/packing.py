"""Places jobs on nodes as Slurm would, and opens a new node only where the others have no room."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass

from ..slurm.model import Config, Partition, Request
from . import constraints
from .rooms import Room, Rooms


@dataclass(frozen=True)
class Placement:
    request: Request
    tasks: dict[Room, int]
    opened: list[Room]  # those of its rooms that would have to be bought


class Packer:
    """First fit, in the order in which the rooms are given."""

    def __init__(self, config: Config, rooms: Iterable[Room], new_node: Room) -> None:
        self._config = config
        self._rooms = Rooms(rooms)
        self._by_name = {room.name: room for room in self._rooms if room.name}
        self._new_node = new_node
        # A room that was useless to a request stays so, and need not be looked at again.
        self._first_useful: dict[tuple[Request, str, bool], int] = {}

    def new_nodes_alone(self, request: Request, partition: Partition) -> int | None:
        """How many new nodes would run the job with no help from others, or None if no number would."""
        per_node = self._tasks_that_fit(request, partition, self._new_node)
        count = max(math.ceil(request.tasks / per_node), request.min_nodes) if per_node else None
        return count if count and count <= _node_limit(request, partition) else None

    def find(
        self, request: Request, partition: Partition, may_open: bool, avoid: Container[Room] = ()
    ) -> Placement | None:
        """Room for the whole job. Nothing is taken yet."""
        per_new_node = self._tasks_that_fit(request, partition, self._new_node) if may_open else 0
        chosen = self._required(request, partition)
        if chosen is None:
            return None
        self._add_rooms(chosen, request, partition, per_new_node, avoid)
        missing_tasks = max(request.tasks - sum(chosen.values()), 0)
        to_open = max(request.min_nodes - len(chosen), math.ceil(missing_tasks / max(per_new_node, 1)))
        if (to_open and not per_new_node) or len(chosen) + to_open > _node_limit(request, partition):
            return None
        opened = [self._new_node.another() for _index in range(to_open)]
        chosen.update(dict.fromkeys(opened, per_new_node))

        unplaced = request.tasks
        for position, (room, capacity) in enumerate(chosen.items(), 1):
            chosen[room] = min(capacity, unplaced - (len(chosen) - position))  # each later node keeps one task
            unplaced -= chosen[room]
        return Placement(request, chosen, opened)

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
            capacity = self._tasks_that_fit(request, partition, room) if room else 0
            if room is None or not capacity:
                return None
            chosen[room] = capacity
        return chosen

    def _add_rooms(
        self, chosen: dict[Room, int], request: Request, partition: Partition, per_new_node: int, avoid: Container[Room]
    ) -> None:
        """Adds rooms that exist, with the tasks that each could take, such that new nodes can still do the rest."""
        limit, key = _node_limit(request, partition), (request, partition.name, bool(per_new_node))
        index = self._first_useful.get(key, 0)
        all_useless_so_far = not chosen
        unplaced = request.tasks - sum(chosen.values())
        while len(chosen) < limit and (unplaced > 0 or len(chosen) < request.min_nodes):
            least = _least_useful_share(unplaced, limit - len(chosen), per_new_node)
            cpus = max(least * request.cpus_per_task, request.min_cpus_per_node)
            memory = request.memory_per_node or request.memory_per_cpu * cpus
            index = self._rooms.next_with(index, cpus, memory if self._config.allocates_memory else 0)
            if all_useless_so_far:
                self._first_useful[key] = index
            if index == len(self._rooms):
                return
            room = self._rooms[index]
            capacity = self._tasks_that_fit(request, partition, room)
            if capacity >= least:
                all_useless_so_far = False
                if room not in chosen and room not in avoid:
                    chosen[room] = capacity
                    unplaced -= capacity
            index += 1

    def _tasks_that_fit(self, request: Request, partition: Partition, room: Room) -> int:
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
        return min(cpus // _cpus_per_task(request, room), request.tasks_per_node or request.tasks)

    def _take(self, request: Request, room: Room, tasks: int) -> None:
        cpus = self._cpus_for(request, room, tasks)
        room.cpus -= cpus
        room.owner = request.owner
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


def _cpus_per_thread(request: Request, room: Room) -> int:
    """A job that uses one thread of each core keeps the others from everyone else."""
    return math.ceil(room.shape.cpus_per_core / request.threads_per_core) if request.threads_per_core else 1


def _cpus_per_task(request: Request, room: Room) -> int:
    least = math.ceil(room.shape.cpus_per_core / request.tasks_per_core) if request.tasks_per_core else 1
    return max(request.cpus_per_task * _cpus_per_thread(request, room), least)


def _node_limit(request: Request, partition: Partition) -> int:
    return min(request.tasks, request.max_nodes or request.tasks, partition.max_nodes or request.tasks)
