"""Which pool a job's new nodes come from: the cheapest that fits it and can still launch servers."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from ..slurm.model import Partition, Request
from .capacity import NodeCapacity
from .packing import Packer, Placement
from .supply import Supply


class CandidatePool:
    """One pool, while a queue is being packed."""

    def __init__(self, supply: Supply) -> None:
        self.supply = supply
        self.node = NodeCapacity.empty(None, supply.shape, frozenset([supply.partition]), supply.pool, new=True)
        self.left = 0 if supply.growth_stopped else math.inf if supply.launchable is None else supply.launchable


class ElasticPartition(NamedTuple):
    """A partition that grows, and a job as it would run there. Pools are listed cheapest first."""

    partition: Partition
    request: Request
    alone: Sequence[CandidatePool]  # those that could run the job by themselves, within their maximum
    in_part: Sequence[CandidatePool]  # those whose nodes fit some of its tasks

    @property
    def has_one_pool(self) -> bool:
        return len(self.alone) == len(self.in_part) == 1


def find(packer: Packer, partitions: Sequence[ElasticPartition], avoid: Container[NodeCapacity]) -> Placement | None:
    """Nodes that no pool can launch now are still counted, for the first pool that may grow later."""
    if len(partitions) == 1 and partitions[0].has_one_pool:  # there is nothing to compare
        return packer.find(partitions[0].request, partitions[0].partition, partitions[0].alone[0].node, avoid)
    cheapest = fallback = None
    least_cost, fallback_is_stopped = math.inf, False
    for partition, request, alone, _in_part in partitions:
        for candidate in alone:
            if not (placement := packer.find(request, partition, candidate.node, avoid)):
                continue
            if not placement.opened:
                return placement
            if len(placement.opened) <= candidate.left:
                if (cost := len(placement.opened) * candidate.supply.price) < least_cost:
                    cheapest, least_cost = placement, cost
            elif not fallback or (fallback_is_stopped and not candidate.supply.growth_stopped):
                fallback, fallback_is_stopped = placement, candidate.supply.growth_stopped
    if cheapest:
        return cheapest
    for elastic in partitions:
        if len(elastic.in_part) > 1 and (placement := _from_several(packer, elastic, avoid)):
            return placement
    return fallback


def _from_several(packer: Packer, elastic: ElasticPartition, avoid: Container[NodeCapacity]) -> Placement | None:
    """Slurm runs a job across the pools of one partition."""
    available = [candidate for candidate in elastic.in_part if candidate.left > 0]
    if not available:
        return None
    *cheaper, last = available
    first = (each.node.another() for each in cheaper for _index in range(int(min(each.left, elastic.request.tasks))))
    placement = packer.find(elastic.request, elastic.partition, last.node, avoid, first)
    within = placement and sum(node.pool == last.supply.pool for node in placement.opened) <= last.left
    return placement if within else None
