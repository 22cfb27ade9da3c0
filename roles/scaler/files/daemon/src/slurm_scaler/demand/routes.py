"""Where a job could run, and where it could buy. A long queue has few kinds of job, so each is worked out once."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from .. import hostlist
from ..slurm.model import Cluster, Node, Partition, Request, Shape, WaitingJob
from . import defaults, eligibility
from .market import Offer, Outlet
from .packing import Packer
from .rooms import Room


class Route(NamedTuple):
    partitions: Sequence[tuple[Partition, Request]]  # the open ones, with the job as it would run in each
    outlets: Sequence[Outlet]
    refusal: str  # why it buys nothing, if it comes to that
    plain: bool = False  # a plain job, with one partition and one pool to choose from

    def without(self, names: Container[str]) -> Route:
        partitions = [pair for pair in self.partitions if pair[0].name not in names]
        return Route(
            partitions, [outlet for outlet in self.outlets if outlet.partition.name not in names], self.refusal
        )

    def on_at_most(self, nodes: int, name: str) -> Route:
        """In that partition."""

        def narrowed(partition: Partition, request: Request) -> Request:
            return request._replace(max_nodes=nodes) if partition.name == name else request

        partitions = [(partition, narrowed(partition, request)) for partition, request in self.partitions]
        outlets = [outlet._replace(request=narrowed(outlet.partition, outlet.request)) for outlet in self.outlets]
        return Route(partitions, outlets, self.refusal)


class Routes:
    def __init__(self, cluster: Cluster, offers: Sequence[Offer], stable: Sequence[Node], now: float) -> None:
        self._cluster = cluster
        self._offers = offers
        self._stable = stable
        self._now = now
        self._growing = list(dict.fromkeys(offer.supply.partition for offer in offers))
        self._no_nodes = Packer(cluster.config, ())
        self._idle_cluster: Packer | None = None
        self._known: dict[tuple[Request, tuple[str, ...], int | None, str, bool, bool], Route] = {}
        self._owners = _owners(cluster)

    def of(self, job: WaitingJob) -> Route:
        user = job.holder.uid if job.holder.uid in self._owners else ""
        by_slurm = (job.reason == "PartitionNodeLimit", eligibility.is_allowed_by_slurm(job))
        kind = (job.request, job.partitions, job.least_time, user, *by_slurm)
        if not (route := self._known.get(kind)):
            route = self._known[kind] = self._work_out(job)
        return route

    def _work_out(self, job: WaitingJob) -> Route:
        partitions, outlets, refusals = [], [], []
        for listed in filter(None, map(self._cluster.partitions.get, job.partitions)):
            partition = eligibility.as_it_applies(job, listed)
            grows = partition.name in self._growing
            if obstacle := eligibility.partition_obstacle(job, partition):
                if grows:
                    refusals.append(obstacle)
                continue
            request = self._as_run_in(job, partition)
            partitions.append((partition, request))
            if grows and (obstacle := self._reservation_in_the_way(job, partition)):
                refusals.append(obstacle)
            elif grows:
                outlet, refusal = self._outlet(partition, request)
                if outlet.alone or len(outlet.in_part) > 1:
                    outlets.append(outlet)
                refusals.append(refusal)
        growing = f"{', '.join(self._growing)} grow{'s' * (len(self._growing) == 1)}"
        refusal = next(iter(refusals), f"it waits in {','.join(job.partitions)}, and only {growing}")
        one_way = len(partitions) == len(outlets) == 1 and len(outlets[0].alone) == len(outlets[0].in_part) == 1
        return Route(partitions, outlets, refusal, one_way and outlets[0].request.plain)

    def _outlet(self, partition: Partition, request: Request) -> tuple[Outlet, str]:
        offers = [offer for offer in self._offers if offer.supply.partition == partition.name]
        in_part = [offer for offer in offers if self._no_nodes.tasks_on_new(request, partition, offer.node)]
        too_small = dict(self._too_small(in_part, partition, request))
        alone = [offer for offer in in_part if offer not in too_small]
        refusal = next(iter(too_small.values()), "") or _misfit(request, [offer.supply.shape for offer in offers])
        return Outlet(partition, request, alone, in_part), refusal

    def _too_small(
        self, offers: Sequence[Offer], partition: Partition, request: Request
    ) -> Iterator[tuple[Offer, str]]:
        for offer in offers:
            pool, maximum = offer.supply.pool, offer.supply.maximum
            if maximum is not None and (least := self._new_nodes_at_best(offer, partition, request)) > maximum:
                giver = f"pool {pool}" if pool else "the group"
                yield offer, f"it needs {least} elastic node{'s' * (least > 1)}, and {giver} can give {maximum}"

    def _new_nodes_at_best(self, offer: Offer, partition: Partition, request: Request) -> int:
        """With every stable node idle. Zero for a job that fits nowhere, which is told so elsewhere."""
        count = self._no_nodes.new_nodes_alone(request, partition, offer.node)
        if count is not None and count <= (offer.supply.maximum or 0):
            return count
        if self._idle_cluster is None:
            rooms = (Room.empty(node.name, node.shape, node.partitions) for node in self._stable)
            self._idle_cluster = Packer(self._cluster.config, rooms)
        found = self._idle_cluster.find(request._replace(required_nodes=frozenset()), partition, offer.node)
        return len(found.opened) if found else 0

    def _reservation_in_the_way(self, job: WaitingJob, partition: Partition) -> str | None:
        for reservation in self._cluster.reservations:
            if reservation.covers(partition.name) and reservation.stands_in_the_way(job, self._now):
                return f"it would run into reservation {reservation.name}, which takes new nodes too"
        return None

    def _as_run_in(self, job: WaitingJob, partition: Partition) -> Request:
        request = defaults.as_run_in(job, partition, self._cluster.config)
        if job.holder.uid in self._owners and not request.user:
            request = request._replace(user=job.holder.uid)
        for reservation in self._cluster.reservations:
            if not reservation.active and reservation.stands_in_the_way(job, self._now):
                excluded = request.excluded_nodes | reservation.nodes if request.excluded_nodes else reservation.nodes
                request = request._replace(excluded_nodes=excluded)
        return request


def _owners(cluster: Cluster) -> set[str]:
    """The users who keep nodes from others, or are about to."""
    if any(partition.exclusive_user for partition in cluster.partitions.values()):
        found = {job.holder.uid for job in cluster.waiting}
    else:
        found = {job.request.owner for job in cluster.waiting}
    return found.union(node.owner for node in cluster.nodes.values()) - {""}


def _misfit(request: Request, shapes: Sequence[Shape]) -> str:
    if request.required_nodes:
        return f"it is tied to {hostlist.fold(request.required_nodes)}"

    def described(shape: Shape) -> str:
        features = f", features {','.join(sorted(shape.features)) or 'none'}" if request.constraint else ""
        lacks_gres = request.wants_gres and not shape.gres
        sockets = f", {shape.sockets} socket{'s' * (shape.sockets > 1)}" if request.sockets_per_node else ""
        disk = f", {shape.tmp_disk} MiB of TmpDisk" if request.tmp_disk else ""
        return f"{shape}{', no GRES' if lacks_gres else ''}{sockets}{disk}{features}"

    return f"it does not fit elastic nodes ({'; '.join(dict.fromkeys(map(described, shapes)))})"
