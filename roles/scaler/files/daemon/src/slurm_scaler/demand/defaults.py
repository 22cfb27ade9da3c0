"""A job as it would run in one partition, whose settings and defaults Slurm applies only when it schedules."""

from __future__ import annotations

import math

from ..slurm.model import Config, MemoryDefault, Partition, Request, WaitingJob

_NO_TOPOLOGY = ("", "topology/none", "topology/default", "topology/flat")
_LAST_TO_COUNT_ONLY_CPUS = (22, 5)


def as_run_in(job: WaitingJob, partition: Partition, config: Config) -> Request:
    request = job.request
    if partition.exclusive or (request.exclusive_topology and config.topology not in _NO_TOPOLOGY):
        request = request._replace(exclusive=True)
    elif partition.exclusive_user:
        request = request._replace(owner=job.holder.uid)
    if request.owner:
        request = request._replace(user=request.owner)
    if partition.rows > 1 and (partition.forces_sharing or request.oversubscribe):
        request = request._replace(rows=partition.rows)
    if request.system_cores or request.system_threads:
        if config.jobs_may_spare_cores:
            request = request._replace(exclusive=True)
        else:
            request = request._replace(system_cores=0, system_threads=0)
    if config.one_task_per_core and not request.tasks_per_core:
        request = request._replace(tasks_per_core=1)
    if "*" in request.constraint and request.tasks == request.min_nodes < (request.max_nodes or 0):
        # With a range, the nodes that a feature's count picks do not meet the job's minimum by themselves.
        request = request._replace(min_nodes=max(request.min_nodes, 2), tasks=max(request.tasks, 2))
    if partition.min_nodes > request.min_nodes:
        request = request._replace(min_nodes=partition.min_nodes, tasks=max(request.tasks, partition.min_nodes))
    request = _with_memory(request, partition.default_memory or config.default_memory or MemoryDefault(), job)
    if request.cpus_per_gpu:
        request = _with_its_share_of_tasks(request)
    by_task = request.wants_gres or (request.memory_per_cpu and (config.allocates_memory or partition.allocates))
    return _as_cpus(request) if config.version <= _LAST_TO_COUNT_ONLY_CPUS and not by_task else request


def _with_its_share_of_tasks(request: Request) -> Request:
    """CPUs per GPU limit the tasks on a node, but not below what the job's number of nodes leaves for each."""
    cpus = math.ceil(request.tasks / (request.max_nodes or request.tasks)) * request.cpus_per_task
    if cpus > request.min_cpus_per_node:
        return request._replace(min_cpus_per_node=cpus, takes_min_cpus=False)
    return request


def _as_cpus(request: Request) -> Request:
    """22.05 starts a job once its nodes have its CPUs in all, even if whole tasks do not fill them."""
    by_task = request.tasks_per_node or request.tasks_per_socket or request.tasks_per_core
    if by_task or request.cpus_per_task == 1 or request.tasks <= request.min_nodes or request.max_nodes == 1:
        return request
    return request._replace(
        tasks=request.tasks * request.cpus_per_task,
        cpus_per_task=1,
        max_nodes=request.max_nodes or request.tasks,
        min_cpus_per_node=max(request.min_cpus_per_node, request.cpus_per_task),
        takes_min_cpus=True,
    )


def _with_memory(request: Request, default: MemoryDefault, job: WaitingJob) -> Request:
    shown = request.memory_per_node or request.memory_per_cpu
    if request.memory_per_gpu and shown:
        # DefMemPerGPU gives way to what the user asked for, and to no other default.
        if shown != (default.per_node or default.per_cpu):
            return request._replace(memory_per_gpu=0)
        return request._replace(memory_per_node=0, memory_per_cpu=0)
    # A job in one partition shows that partition's default memory. One in several shows none.
    if not (shown or request.memory_per_gpu) and len(job.partitions) > 1:
        return request._replace(memory_per_node=default.per_node, memory_per_cpu=default.per_cpu)
    return request
