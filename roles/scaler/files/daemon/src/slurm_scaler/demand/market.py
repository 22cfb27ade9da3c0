"""Which pool a job's new nodes come from: the cheapest that fits it and can still sell."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from ..slurm.model import Partition, Request
from .packing import Packer, Placement
from .rooms import Room
from .supply import Supply


class Offer:
    """One pool, while a queue is being packed."""

    def __init__(self, supply: Supply) -> None:
        self.supply = supply
        self.node = Room.empty(None, supply.shape, frozenset([supply.partition]), supply.pool, new=True)
        self.left = 0 if supply.braked else math.inf if supply.for_sale is None else supply.for_sale


class Outlet(NamedTuple):
    """A partition that grows, and a job as it would run there. Offers are listed cheapest first."""

    partition: Partition
    request: Request
    alone: Sequence[Offer]  # those that could run the job by themselves, within their maximum
    in_part: Sequence[Offer]  # those whose nodes fit some of its tasks


def find(packer: Packer, outlets: Sequence[Outlet], avoid: Container[Room]) -> Placement | None:
    """What no pool can sell now is still counted, against the first that may grow later."""
    if len(outlets) == 1 and len(outlets[0].alone) == len(outlets[0].in_part) == 1:  # there is nothing to compare
        return packer.find(outlets[0].request, outlets[0].partition, outlets[0].alone[0].node, avoid)
    cheapest = unsold = None
    least_cost, unsold_is_braked = math.inf, False
    for partition, request, alone, _in_part in outlets:
        for offer in alone:
            if not (placement := packer.find(request, partition, offer.node, avoid)):
                continue
            if not placement.opened:
                return placement
            if len(placement.opened) <= offer.left:
                if (cost := len(placement.opened) * offer.supply.price) < least_cost:
                    cheapest, least_cost = placement, cost
            elif not unsold or (unsold_is_braked and not offer.supply.braked):
                unsold, unsold_is_braked = placement, offer.supply.braked
    if cheapest:
        return cheapest
    for outlet in outlets:
        if len(outlet.in_part) > 1 and (placement := _from_several(packer, outlet, avoid)):
            return placement
    return unsold


def _from_several(packer: Packer, outlet: Outlet, avoid: Container[Room]) -> Placement | None:
    """Slurm runs a job across the pools of one partition."""
    selling = [offer for offer in outlet.in_part if offer.left > 0]
    if not selling:
        return None
    *cheaper, last = selling
    first = (offer.node.another() for offer in cheaper for _index in range(int(min(offer.left, outlet.request.tasks))))
    placement = packer.find(outlet.request, outlet.partition, last.node, avoid, first)
    within = placement and sum(room.pool == last.supply.pool for room in placement.opened) <= last.left
    return placement if within else None
