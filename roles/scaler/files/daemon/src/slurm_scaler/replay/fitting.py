"""How a past job fits nodes of a given size, and why it does not."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..sim.placement import count_gpus
from ..slurm.model import Request, Shape


def on_its_own_nodes(request: Request, nodes: Sequence[Shape]) -> Request | None:
    """The job with its memory counted by node, where a count by CPU would need more nodes than it ran on.

    sacct gives only the sum. With --mem, or with all of each node's memory, a node with fewer CPUs had no less of it.
    """
    if request.min_nodes == 1:
        return None
    cpus, memory = math.ceil(request.tasks / request.min_nodes), _mean_memory(request)
    if any(node.cpus >= cpus and memory <= node.memory < cpus * request.memory_per_cpu for node in nodes):
        return request._replace(max_nodes=request.min_nodes, memory_per_cpu=0, memory_per_node=memory)
    return None


def why_not(request: Request, nodes: Sequence[Shape], pools: str) -> str:
    """Of a job that cannot run on such nodes. `pools` is what to call them."""
    cpus = request.cpus_per_task * math.ceil(request.tasks / (request.max_nodes or request.tasks))
    memory = request.memory_per_node or (_mean_memory(request) if request.max_nodes else request.memory_per_cpu)
    gpus = count_gpus(request.gres_per_node)
    most_gpus = max(count_gpus(node.gres) for node in nodes)
    if gpus and not most_gpus:
        return f'they need GPUs, and {pools} have none (set `gres`, such as "gpu:1")'
    if gpus > most_gpus:
        return f"they need more GPUs on a node than {pools} have (`gres` gives {most_gpus})"
    if gpus:
        nodes, pools = [node for node in nodes if count_gpus(node.gres) >= gpus], f"{pools} with enough GPUs"
    if cpus > (most_cpus := max(node.cpus for node in nodes)):
        return f"they need more CPUs on a node than {pools} have (`cpu` is {most_cpus})"
    if memory > (most_memory := max(node.memory for node in nodes if node.cpus >= cpus)):
        return f"they need more memory on a node than {pools} have (`memory` is {most_memory} MiB)"
    return "they need more nodes than --max-nodes allows"


def _mean_memory(request: Request) -> int:
    return request.memory_per_cpu * request.tasks // request.min_nodes
