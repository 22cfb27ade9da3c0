"""What one node can give one job, and what that takes from it, by the rules of Slurm's select/cons_tres."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import NamedTuple

from ..slurm import gres
from ..slurm.gres import Gres
from ..slurm.model import Config, Partition, Request, Shape
from . import constraints
from .capacity import NodeCapacity

_GPU = Gres("gpu")
# From then on, CPUs per GPU and tasks per socket limit a node's tasks. Before, they only chose its cores.
_FIRST_TO_COUNT_TASKS = (23, 11)


class Cost(NamedTuple):
    """What other jobs cannot use."""

    cpus: int
    memory: int
    sockets: tuple[int, ...] | None  # the cores of each


class Fit:
    """For the jobs of one partition. `share` is a node's part of the GRES that a job asks for as a whole."""

    def __init__(self, config: Config, partition: Partition) -> None:
        self._partition = partition
        own = partition.allocates if config.allocates_cores else None
        self._by_core = config.allocates_cores
        self._by_socket = own.sockets if own else config.allocates_sockets
        self._in_turn = config.fills_sockets_in_turn or not config.allocates_cores
        self._counts_tasks = config.version >= _FIRST_TO_COUNT_TASKS
        self.allocates_memory = own.memory if own else config.allocates_memory

    def tasks(self, request: Request, node: NodeCapacity, share: int = 1) -> int:
        """How many of the job's tasks the node could take."""
        if not node.cpus or not self._admits(request, node):
            return 0
        most = self._tasks_by_cpus(request, node)
        if request.wants_gres:
            most = _tasks_by_gres(request, node, most, share)
            if request.tasks_per_gpu and (self._counts_tasks or request.gres_per_job or request.cpus_per_gpu):
                most = min(most, request.tasks_per_gpu * _gpus(request, node, most, share))
            if most and request.cpus_per_gpu and self._counts_tasks and not request.gres_per_task:
                most = min(most, self._tasks_beside_gpus(request, node, share))
        if most and not self._affords(request, node, most, share):
            # The cost rises with the tasks, so the last count that can be afforded is found by halving.
            least, most = 0, most - 1
            while least < most:
                middle = (least + most + 1) // 2
                least, most = (middle, most) if self._affords(request, node, middle, share) else (least, middle - 1)
        return most

    def capacity(self, request: Request, node: NodeCapacity) -> tuple[int, int]:
        """The most tasks, and the largest share."""
        if not request.gres_per_job:
            return self.tasks(request, node), 0
        wanted = request.gres_per_job[0]
        for share in range(min(gres.amount(node.gres, wanted), wanted.count), 0, -1):
            if tasks := self.tasks(request, node, share):
                return tasks, share
        return 0, 0

    def cost(self, request: Request, node: NodeCapacity, tasks: int, share: int = 1) -> Cost:
        shape = node.shape
        gpus = _gpus(request, node, tasks, share) if request.cpus_per_gpu or request.memory_per_gpu else 0
        least = request.min_cpus_per_node if request.takes_min_cpus else 0
        wanted = max(tasks * request.cpus_per_task, least, gpus * request.cpus_per_gpu)
        threads = _threads_used(request, shape)
        cores, sockets = math.ceil(wanted / threads), None
        if request.tasks_per_core == 1:
            cores = max(cores, tasks * math.ceil(request.cpus_per_task / threads))
        if request.exclusive:
            cores = max(cores, _cores(shape) - _system_cores(request, shape))
        elif shape.sockets > 1 or self._by_socket:
            task = _task_cores(request, threads)
            if self._in_turn or (request.tasks_per_node and not request.wants_gres and not request.tasks_per_socket):
                task = 1
            sockets = _lay_out(self._usable_cores(request, node), cores, task, self._by_socket)
            cores = max(cores, sum(sockets))
        if gpus and request.memory_per_gpu:
            memory = gpus * request.memory_per_gpu
        elif not request.memory_per_cpu:
            memory = request.memory_per_node or shape.memory
        elif self._by_core or request.exclusive:
            memory = request.memory_per_cpu * cores * (request.threads_per_core or shape.cpus_per_core)
        else:
            memory = request.memory_per_cpu * wanted
        return Cost(cores * shape.cpus_per_core, memory, sockets)

    def take(self, request: Request, node: NodeCapacity, tasks: int, share: int = 1) -> None:
        cpus, memory, sockets = self.cost(request, node, tasks, share)
        if request.exclusive:
            cpus = node.shape.cpus
        if node.gres:
            node.gres = gres.subtract(node.gres, gres_on(request, node, tasks, share))
        if request.user or node.user:
            node.user = request.user if node.user == request.user or not node.in_use else ""
            node.owner = request.owner or node.owner
        if request.rows > 1 or node.rows:
            _take_from_a_row(request, node, cpus)
        else:
            if sockets:
                node.sockets = tuple(map(operator.sub, _free_cores(request, node), sockets))
            node.cpus -= cpus
        if self.allocates_memory:
            node.memory -= memory
            if node.memory <= 0:
                node.cpus = 0

    def _tasks_beside_gpus(self, request: Request, node: NodeCapacity, share: int) -> int:
        """The job gets no more cores on a node than the CPUs of its GPUs take."""
        cpus = max(_gpus(request, node, 1, share) * request.cpus_per_gpu, request.min_cpus_per_node)
        if self._by_socket:
            return cpus // request.cpus_per_task if request.tasks_per_gpu else request.tasks
        whole = request._replace(exclusive=False, system_cores=0, system_threads=0)
        return self.cost(whole, node, cpus // request.cpus_per_task, share).cpus // request.cpus_per_task

    def _admits(self, request: Request, node: NodeCapacity) -> bool:
        shape = node.shape
        if self._partition.name not in node.partitions or node.name in request.excluded_nodes:
            return False
        if node.owner and node.owner != request.user:
            return False
        if request.owner and node.in_use and request.owner not in (node.user, node.owner):
            return False
        if request.rows > 1 and node.in_use and not node.rows:  # a job there does not share its CPUs
            return False
        if request.exclusive and node.gres != shape.gres:
            return False
        if request.tmp_disk > shape.tmp_disk or (request.threads_per_core or 0) > shape.cpus_per_core:
            return False
        return not request.constraint or constraints.satisfied(request.constraint, shape.features)

    def _tasks_by_cpus(self, request: Request, node: NodeCapacity) -> int:
        shape, free = node.shape, _free_cpus(request, node)
        allowed = free
        if self._partition.max_cpus_per_node is not None:
            allowed = self._partition.max_cpus_per_node - (shape.cpus - node.idle_cpus)
            if allowed <= 0 or (request.exclusive and allowed < shape.cpus):
                return 0
        cores = free // shape.cpus_per_core
        threads = _threads_used(request, shape)
        most = request.tasks_per_node or request.tasks
        by_socket = request.tasks_per_socket or request.sockets_per_node or request.cores_per_socket
        if by_socket or self._partition.max_cpus_per_socket:
            sockets = [usable for usable in self._usable_cores(request, node) if usable]
            if len(sockets) < (request.sockets_per_node or 1):
                return 0
            cores = min(cores, sum(sockets))
            if cores * threads < request.min_cpus_per_node:
                return 0
            if request.tasks_per_socket:
                if request.tasks_per_socket > _cores_per_socket(shape) * shape.cpus_per_core:
                    return 0
                each = math.ceil(request.tasks_per_socket * request.cpus_per_task / threads)
                cores = min(cores, sum(min(usable, each) for usable in sockets))
                if self._counts_tasks or request.wants_gres:
                    most = min(most, request.tasks_per_socket * len(sockets))
        elif cores * threads < request.min_cpus_per_node:
            return 0
        return min(most, min(cores * threads, allowed) // request.cpus_per_task)

    def _usable_cores(self, request: Request, node: NodeCapacity) -> tuple[int, ...]:
        """The cores that the job may use, by socket."""
        free, shape, limit = _free_cores(request, node), node.shape, self._partition.max_cpus_per_socket
        if limit:
            size, allowed = _cores_per_socket(shape), limit // shape.cpus_per_core
            free = tuple(min(cores, allowed) if size - cores < allowed else 0 for cores in free)
        if request.cores_per_socket:
            free = tuple(cores if cores >= request.cores_per_socket else 0 for cores in free)
        return free

    def _affords(self, request: Request, node: NodeCapacity, tasks: int, share: int) -> bool:
        cpus, memory, _sockets = self.cost(request, node, tasks, share)
        if cpus > _free_cpus(request, node):
            return False
        if not self.allocates_memory:
            return request.memory_per_node <= node.shape.memory
        if request.default_per_gpu:
            memory = max(memory, request.default_per_gpu * _gpus(request, node, tasks, share))
        return memory <= node.memory


def gres_on(request: Request, node: NodeCapacity, tasks: int, share: int) -> tuple[Gres, ...]:
    """What the job holds on one node."""
    return node.shape.gres if request.exclusive else _gres_asked(request, node, tasks, share)


def _gres_asked(request: Request, node: NodeCapacity, tasks: int, share: int) -> tuple[Gres, ...]:
    if not (request.gres_per_task or request.gres_per_job or request.gres_per_socket):
        return request.gres_per_node
    by_task = (Gres(each.name, each.type, each.count * tasks) for each in request.gres_per_task)
    by_job = (Gres(each.name, each.type, share) for each in request.gres_per_job[:1])
    if request.gres_per_socket:
        return (_for_the_sockets(request, node, tasks), *request.gres_per_node, *by_task, *by_job)
    return (*request.gres_per_node, *by_task, *by_job)


def _for_the_sockets(request: Request, node: NodeCapacity, tasks: int) -> Gres:
    """A job gets them for the sockets that it has cores on, whatever number it has asked for."""
    each, free = request.gres_per_socket[0], _free_cores(request, node)
    if request.cpus_per_gpu:  # then it takes every socket that it can
        sockets = min(sum(map(bool, free)), _free_cpus(request, node) // (each.count * request.cpus_per_gpu))
        if request.memory_per_cpu:
            sockets = min(sockets, node.memory // (each.count * request.cpus_per_gpu * request.memory_per_cpu))
    else:
        threads = _threads_used(request, node.shape)
        cores = math.ceil(tasks * request.cpus_per_task / threads)
        sockets = sum(map(bool, _lay_out(free, cores, _task_cores(request, threads), False)))
    if request.memory_per_gpu:
        sockets = min(sockets, node.memory // (each.count * request.memory_per_gpu))
    return Gres(each.name, each.type, each.count * max(min(sockets, gres.amount(node.gres, each) // each.count), 1))


def _gpus(request: Request, node: NodeCapacity, tasks: int, share: int) -> int:
    return gres.amount(_gres_asked(request, node, tasks, share), _GPU)


def _tasks_by_gres(request: Request, node: NodeCapacity, tasks: int, share: int) -> int:
    if any(gres.amount(node.gres, wanted) < wanted.count for wanted in _gres_asked(request, node, 1, share)):
        return 0
    return min([tasks, *(gres.amount(node.gres, wanted) // wanted.count for wanted in request.gres_per_task)])


def _free_cpus(request: Request, node: NodeCapacity) -> int:
    free, shape = node.idle_cpus, node.shape
    if request.rows > 1 and node.rows:
        free = node.rows[request.row] if request.row < len(node.rows) else 0
    if request.exclusive:
        return free - _system_cores(request, shape) * shape.cpus_per_core if free == shape.cpus else 0
    return free


def _free_cores(request: Request, node: NodeCapacity) -> tuple[int, ...]:
    """By socket. Slurm does not show which cores are in use, so running jobs are assumed to fill the first."""
    if node.sockets and request.rows == 1:
        return node.sockets
    shape = node.shape
    return _last_cores(_free_cpus(request, node) // shape.cpus_per_core, shape.sockets, _cores_per_socket(shape))


@lru_cache(maxsize=1024)
def _last_cores(free: int, sockets: int, size: int) -> tuple[int, ...]:
    return tuple(max(min(free - later * size, size), 0) for later in reversed(range(sockets)))


@lru_cache(maxsize=4096)
def _lay_out(free: tuple[int, ...], cores: int, task: int, whole_sockets: bool) -> tuple[int, ...]:
    """The cores taken from each socket: as many whole tasks of `task` cores as each holds, then the rest in turns."""
    taken = []
    for available in free:
        taken.append(min(available - available % task, cores) if task else 0)
        cores -= taken[-1]
    while cores > 0 and sum(taken) < sum(free):
        for socket, available in enumerate(free):
            if cores > 0 and taken[socket] < available:
                taken[socket] += 1
                cores -= 1
    return tuple(available if part and whole_sockets else part for available, part in zip(free, taken))


def _take_from_a_row(request: Request, node: NodeCapacity, cpus: int) -> None:
    if request.rows == 1:  # no job that shares may follow it
        node.cpus, node.rows, node.sockets = node.idle_cpus - cpus, (), ()
        return
    rows = list(node.rows or (node.cpus,) * request.rows)
    rows[request.row] -= cpus
    node.cpus, node.rows = max(rows), tuple(rows)


def _threads_used(request: Request, shape: Shape) -> int:
    """Per core. A thread that the job leaves unused is still not free for other jobs."""
    threads = shape.cpus_per_core
    if request.tasks_per_core:
        threads = min(threads, request.tasks_per_core * request.cpus_per_task)
    return min(threads, request.threads_per_core or threads)


def _task_cores(request: Request, threads: int) -> int:
    """Zero for tasks of one CPU, which are dealt to the sockets in turn."""
    return math.ceil(request.cpus_per_task / threads) if request.cpus_per_task > 1 else 0


def _cores(shape: Shape) -> int:
    return shape.cpus // shape.cpus_per_core


def _cores_per_socket(shape: Shape) -> int:
    return math.ceil(_cores(shape) / shape.sockets)


def _system_cores(request: Request, shape: Shape) -> int:
    return request.system_cores + math.ceil(request.system_threads / shape.cpus_per_core)
