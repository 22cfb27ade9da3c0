"""Where the simulated Slurm puts a job.

It shares no code with the demand estimate, so that each can reveal the other's mistakes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..slurm.gres import Gres
from ..slurm.model import Node, Request


class Allocation(NamedTuple):
    cpus: int
    memory: int
    gpus: int


def could_run(request: Request, nodes: Sequence[Node]) -> bool:
    capacities = sorted(filter(None, (_tasks_on(node, request) for node in nodes)), reverse=True)[: request.max_nodes]
    return len(capacities) >= request.min_nodes and sum(capacities) >= request.tasks


def allocate(request: Request, nodes: Sequence[Node]) -> dict[str, Allocation] | None:
    """As in Slurm, nodes of the next weight are considered only if the lighter ones will not do."""
    for weight in sorted({node.weight for node in nodes}):
        if shares := _allocate_largest_first(
            request, [n for n in nodes if n.weight <= weight or n.name in request.required_nodes]
        ):
            return shares
    return None


def _allocate_largest_first(request: Request, nodes: Sequence[Node]) -> dict[str, Allocation] | None:
    """Takes the nodes that the job names, and then those with the most free capacity, as few as will do."""
    required = request.required_nodes
    capacities = [(tasks, node) for node in nodes if (tasks := _tasks_on(node, request))]
    capacities.sort(key=lambda entry: (entry[1].name not in required, -entry[0]))
    capacities = capacities[: request.max_nodes]
    if required and not required <= {node.name for _tasks, node in capacities}:
        return None
    min_nodes = max(request.min_nodes, len(required))
    shares: dict[str, Allocation] = {}
    unplaced = max(request.tasks, len(required))
    for capacity, node in capacities:
        tasks = min(capacity, unplaced - max(min_nodes - len(shares) - 1, 0))
        cpus = node.shape.cpus if request.exclusive else tasks * request.cpus_per_task
        memory = request.memory_per_cpu * cpus or request.memory_per_node or node.shape.memory
        shares[node.name] = Allocation(
            cpus, memory, count_gpus(request.gres_per_node) + tasks * count_gpus(request.gres_per_task)
        )
        unplaced -= tasks
        if not unplaced:
            return shares
    return None


def _tasks_on(node: Node, request: Request) -> int:
    cpus, memory = node.shape.cpus - node.cpus_used, node.shape.memory - node.memory_used
    if request.memory_per_cpu:
        cpus = min(cpus, memory // request.memory_per_cpu)
    elif memory < (request.memory_per_node or node.shape.memory):
        return 0
    if request.exclusive and cpus < node.shape.cpus:
        return 0
    if request.constraint and request.constraint not in node.shape.features:
        return 0
    tasks = min(cpus // request.cpus_per_task, request.tasks_per_node or request.tasks)
    if not request.gres_per_node and not request.gres_per_task:
        return tasks
    gpus = count_gpus(node.shape.gres) - count_gpus(node.gres_used) - count_gpus(request.gres_per_node)
    return 0 if gpus < 0 else min(tasks, gpus // count_gpus(request.gres_per_task)) if request.gres_per_task else tasks


def count_gpus(resources: Sequence[Gres]) -> int:
    return sum(gres.count for gres in resources)
