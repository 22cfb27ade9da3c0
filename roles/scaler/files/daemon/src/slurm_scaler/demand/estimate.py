"""Packs the queue, in Slurm's order, onto free nodes, then booting ones, then new ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple

from ..slurm import gres
from ..slurm.model import Cluster, Node, Request, WaitingJob
from . import eligibility, market
from .market import Offer
from .packing import Packer, Placement
from .quotas import Budget
from .rooms import Room
from .routes import Route, Routes
from .supply import Supply

_LARGEST_GROUP = 300
# Past what the groups can hold an array only adds to the metric, so its rate is measured from here and carried on.
_RATE_MEASURED_FROM_NODES = 100
# Up to this many jobs, the order in which nodes arrive is followed. It costs the square, and matters little to more.
_SHORT_QUEUE = 32
# A job that still waits after this cannot use the free nodes of its other partitions, for whatever cause.
_SCHEDULING_SECONDS = 60
# A QOS's flags or an administrator can lift a limit unseen. So a job that a limit would stop for ever gets a trial.
_TRIAL_AFTER_SECONDS = 600


class Verdict(NamedTuple):
    job: str
    counts: bool
    new_nodes: int
    reason: str


@dataclass
class Share:
    """What the queue asks of one pool."""

    nodes: int = 0  # further ones, before the pool's maximum
    jobs: list[str] = field(default_factory=list)  # keys of the jobs that those are for
    booting: int = 0  # of the nodes that are on their way


@dataclass(frozen=True)
class Demand:
    shares: Mapping[str, Share]  # by pool
    awaited_by: Mapping[str, str]  # registered nodes that waiting jobs are going to use, with the first one's key
    ready: frozenset[str]  # keys of the jobs that could start now, on elastic nodes
    verdicts: tuple[Verdict, ...]

    @property
    def nodes_awaited(self) -> frozenset[str]:
        return frozenset(self.awaited_by)

    @property
    def nodes_needed(self) -> int:
        return sum(share.nodes for share in self.shares.values())


def estimate(
    cluster: Cluster,
    supplies: Sequence[Supply],
    job_wait_time: float,
    now: float,
    shelved: Mapping[str, str] = MappingProxyType({}),
    one_more: Container[str] = (),
) -> Demand:
    """`supplies` are listed cheapest first. `shelved` says, by job's key, why a job counts for nothing.

    The jobs in `one_more` did not start where they seemed to fit, and get a whole node more if one can be had.
    """
    if not cluster.waiting:
        return Demand({supply.pool: Share() for supply in supplies}, {}, frozenset(), ())
    queue = _Queue(cluster, supplies, job_wait_time, now, shelved, one_more)
    in_line = sorted(cluster.waiting, key=lambda job: (-job.priority, int(job.key)))
    tallies = list(map(queue.admit, in_line))
    queue.place([tally for tally in tallies if isinstance(tally, _Tally)])
    verdicts = tuple(queue.judge(tally) if isinstance(tally, _Tally) else tally for tally in tallies)
    awaited_by = {room.name: key for room, key in queue.used.items() if room.name}
    for room in queue.used:
        if room.name is None and not room.new:
            queue.shares[room.pool].booting += 1
    return Demand(queue.shares, awaited_by, frozenset(queue.ready), verdicts)


@dataclass
class _Tally:
    """How far one job's copies have been placed."""

    job: WaitingJob
    route: Route
    copies: int
    pools: dict[str, int]  # the nodes opened in each
    placed: int = 0
    opened: int = 0
    stopped_by: str | None = None
    narrowed: bool = False  # to the nodes that its limits leave
    done: bool = False

    @property
    def counts(self) -> bool:
        return bool(self.opened or self.placed == self.copies or (self.placed and self.stopped_by))


class _Queue:
    def __init__(
        self,
        cluster: Cluster,
        supplies: Sequence[Supply],
        job_wait_time: float,
        now: float,
        shelved: Mapping[str, str],
        one_more: Container[str],
    ) -> None:
        self._one_more = one_more
        self._job_wait_time = job_wait_time
        self._now = now
        self._version = cluster.config.version
        self._shelved = shelved
        self._offers = {supply.pool: Offer(supply) for supply in supplies}
        self._doubtful = {supply.pool for supply in supplies if supply.doubtful}
        self._price_of = {name: supply.price for supply in supplies for name in supply.elastic}
        usable = sorted(_usable_nodes(cluster, supplies), key=self._preference)
        self._stable = [node for node in usable if node.name not in self._price_of]
        booting = (replace(o.node, new=False) for o in self._offers.values() for _index in range(o.supply.booting))
        self._packer = Packer(cluster.config, [*_free_rooms(cluster, usable), *booting])
        self._routes = Routes(cluster, list(self._offers.values()), self._stable, now)
        self._budget = Budget(cluster)
        self._most_nodes = max(sum(supply.maximum or 0 for supply in supplies), _LARGEST_GROUP)
        self._started = Counter(job.array_id for job in cluster.placed if job.array_id)
        self._throttles = {job.array_id: job.throttle for job in cluster.waiting if job.throttle}
        self._held_up: dict[str, str] = {}  # by heterogeneous job
        self._someone_blocks: set[str] = set()
        self._components: dict[str, set[Room]] = {}
        self.shares = {supply.pool: Share() for supply in supplies}
        self.used: dict[Room, str] = {}  # with the key of the first job on each
        self.ready: set[str] = set()

    def admit(self, job: WaitingJob) -> _Tally | Verdict:
        if obstacle := eligibility.obstacle(job, self._version, self._now) or self._shelved.get(job.key):
            self._hold_up_components(job, obstacle)
            return Verdict(job.id, False, 0, obstacle)
        copies = job.copies
        if throttle := self._throttles.get(job.array_id):
            copies = min(copies, throttle - self._started[job.key])
            if copies <= 0:
                return Verdict(job.id, False, 0, f"its array already runs the {throttle} tasks that it may")
            self._started[job.key] += copies
        route = self._routes.of(job)
        if self._job_wait_time and route.outlets and self._waited(job) < self._job_wait_time:
            route = Route(route.partitions, (), f"it has waited less than job-wait-time ({self._job_wait_time:g} s)")
        if len(route.partitions) > 1 and route.outlets and self._was_passed_over(job):
            route = route.without(set(job.partitions) - {outlet.partition.name for outlet in route.outlets})
        if job.heterogeneous_id and not self._find(route, ()):
            self._hold_up_components(job, route.refusal)
        return _Tally(job, route, copies, {})

    def place(self, tallies: Sequence[_Tally]) -> None:
        if 1 < len(tallies) <= _SHORT_QUEUE and any(tally.job.request.may_span_nodes for tally in tallies):
            self._place_as_nodes_arrive(tallies)
        for tally in tallies:
            if tally.route.plain and not tally.placed and not self._needs_care(tally):
                self._place_plain(tally)
            else:
                self._place_copies(tally)

    def judge(self, tally: _Tally) -> Verdict:
        job = tally.job
        for pool, count in tally.pools.items():
            self.shares[pool].nodes += count
            self.shares[pool].jobs.append(job.key)
        if tally.counts:
            return Verdict(job.id, True, tally.opened, _how_it_counts(job, tally))
        return Verdict(job.id, False, 0, tally.stopped_by or tally.route.refusal)

    def _hold_up_components(self, job: WaitingJob, why: str) -> None:
        """They start together or not at all."""
        if job.heterogeneous_id:
            self._held_up.setdefault(job.heterogeneous_id, f"of its component {job.id}, {why}")

    def _was_passed_over(self, job: WaitingJob) -> bool:
        return job.reason != "None" and self._waited(job) >= _SCHEDULING_SECONDS

    def _waited(self, job: WaitingJob) -> float:
        return 0 if job.eligible_at is None else self._now - job.eligible_at

    def _place_as_nodes_arrive(self, tallies: Sequence[_Tally]) -> None:
        """Nodes register one by one, and Slurm fills each with what fits by then, so narrow jobs pass wide ones."""
        arrived = 0
        for _turn in range(_SHORT_QUEUE):
            first: tuple[int, _Tally, Placement] | None = None
            for tally in tallies:
                if placement := self._next_placement(tally):
                    arrivals = self._packer.arrivals_before(placement)
                    if tally.job.heterogeneous_id and not self._components.get(tally.job.heterogeneous_id):
                        arrivals += 1  # for another component, at least
                    if not first or arrivals < first[0]:
                        first = (arrivals, tally, placement)
                    if arrivals <= arrived:
                        break
            if not first:
                return
            if self._within_budget(*first[1:]):
                arrived = max(arrived, first[0])
                self._take(*first[1:])

    def _needs_care(self, tally: _Tally) -> bool:
        job, partition = tally.job, tally.route.outlets[0].partition
        return bool(job.heterogeneous_id) or job.key in self._one_more or self._budget.applies_to(job, partition)

    def _place_plain(self, tally: _Tally) -> None:
        [(partition, request, [offer], _in_part)] = tally.route.outlets
        used, opened = self._packer.fill(request, partition, offer.node, tally.copies)
        for room in used:
            self.used.setdefault(room, tally.job.key)
        if used and used[0].name:
            self._note_if_ready(tally.job, used[:1])
        if opened:
            offer.left -= opened
            tally.opened = tally.pools[offer.supply.pool] = opened
        tally.placed = tally.copies

    def _place_copies(self, tally: _Tally) -> None:
        first_mark = None
        while placement := self._next_placement(tally):
            if not self._within_budget(tally, placement):
                continue
            if placement.opened and tally.opened >= _RATE_MEASURED_FROM_NODES:
                first_mark = first_mark or replace(tally)
                if tally.opened - first_mark.opened >= self._most_nodes:
                    self._carry_on(placement, tally, first_mark)
                    return
            self._take(tally, placement)

    def _next_placement(self, tally: _Tally) -> Placement | None:
        if tally.done or tally.placed == tally.copies:
            return None
        if tally.job.heterogeneous_id in self._held_up:
            tally.stopped_by = self._held_up[tally.job.heterogeneous_id]
            return None
        # Slurm gives each component of a heterogeneous job nodes of its own.
        placement = self._find(tally.route, self._components.get(tally.job.heterogeneous_id, ()))
        if not placement:
            self._give_up(tally)
        return placement

    def _within_budget(self, tally: _Tally, placement: Placement) -> bool:
        job, partition = tally.job, placement.partition
        if not self._budget.applies_to(job, partition):
            tally.stopped_by = None
            return True
        on_trial = len(job.partitions) == 1 and self._waited(job) >= _TRIAL_AFTER_SECONDS
        allowed = self._budget.nodes_left(job, partition)
        too_wide = not tally.narrowed and job.request.min_nodes <= allowed < len(placement.tasks)
        resources = self._packer.resources_of(placement)
        tally.stopped_by = self._budget.spend(job, partition, placement.tasks, resources, on_trial and not too_wide)
        if not tally.stopped_by:
            return True
        if too_wide:  # Slurm would pass over the nodes that are partly in use
            tally.route, tally.narrowed = tally.route.on_at_most(int(allowed), partition.name), True
        elif len(tally.route.partitions) > 1:  # the limit may be that partition's alone
            tally.route = tally.route.without([partition.name])
        else:
            self._give_up(tally)
        return False

    def _give_up(self, tally: _Tally) -> None:
        tally.done = True
        if not tally.counts:
            self._let_block(tally.job, tally.route)

    def _find(self, route: Route, avoid: Container[Room]) -> Placement | None:
        # The one outlet of a job in one partition takes the free nodes first by itself.
        if len(route.partitions) > 1 or not route.outlets or not route.outlets[0].alone:
            for partition, request in route.partitions:
                if placement := self._packer.find(request, partition, None, avoid):
                    return placement
        return market.find(self._packer, route.outlets, avoid)

    def _take(self, tally: _Tally, placement: Placement) -> None:
        job = tally.job
        if job.heterogeneous_id:
            self._components.setdefault(job.heterogeneous_id, set()).update(placement.tasks)
        rooms = self._occupy(job, placement, tally)
        if not tally.placed and job.key in self._one_more and (further := self._further_node(placement)):
            rooms += self._occupy(job, further, tally)
        if not tally.placed:
            self._note_if_ready(job, rooms)
        tally.placed += 1

    def _note_if_ready(self, job: WaitingJob, rooms: Sequence[Room]) -> None:
        if self._price_of and (job.eligible_at or 0) <= self._now:
            names = [room.name for room in rooms]
            if all(names) and not self._price_of.keys().isdisjoint(names):
                self.ready.add(job.key)

    def _occupy(self, job: WaitingJob, placement: Placement, tally: _Tally) -> list[Room]:
        self._packer.take(placement)
        for room in placement.tasks:
            self.used.setdefault(room, job.key)
        if placement.opened:
            self._buy(placement.opened, tally)
        return list(placement.tasks)

    def _further_node(self, placement: Placement) -> Placement | None:
        """A whole one, of the pool that the job's other nodes are from."""
        for offer in self._offers.values():
            supply = offer.supply
            if any(room.name in supply.elastic if room.name else room.pool == supply.pool for room in placement.tasks):
                others = frozenset(node.name for node in self._stable).union(self._price_of) - supply.elastic
                whole = Request(exclusive=True, min_cpus_per_node=supply.shape.cpus, excluded_nodes=others)
                found = self._packer.find(whole, placement.partition, offer.node, placement.tasks)
                return found if found and len(found.opened) <= offer.left else None
        return None

    def _buy(self, rooms: Sequence[Room], tally: _Tally) -> None:
        for room in rooms:
            self._offers[room.pool].left -= 1
        # The rest of a job that spans pools would be billed in vain if the doubtful part does not come.
        doubtful = [room for room in rooms if room.pool in self._doubtful] if self._doubtful else ()
        for room in doubtful or rooms:
            tally.pools[room.pool] = tally.pools.get(room.pool, 0) + 1
            tally.opened += 1

    def _carry_on(self, next_one: Placement, tally: _Tally, first_mark: _Tally) -> None:
        if self._budget.runs_out_for(tally.job, next_one.partition):
            tally.stopped_by = "it is not followed, since no group holds that many"
            return
        nodes, copies = tally.opened - first_mark.opened, tally.placed - first_mark.placed
        more, pool = math.ceil((tally.copies - tally.placed) * nodes / copies), next_one.opened[-1].pool
        tally.pools[pool] = tally.pools.get(pool, 0) + more
        tally.opened, tally.placed = tally.opened + more, tally.copies

    def _let_block(self, job: WaitingJob, route: Route) -> None:
        """Slurm saves idle stable nodes for the job at the head of their line, so later jobs cannot count on them."""
        names = {partition.name for partition, _request in route.partitions} - self._someone_blocks
        if job.reason == "Resources" and job.request.min_nodes > 1 and names:
            self._someone_blocks |= names
            idle = [node.name for node in self._stable if not node.cpus_used and node.partitions & names]
            self._packer.close(idle[: job.request.min_nodes])

    def _preference(self, node: Node) -> tuple[bool, int, bool, bool, float, float]:
        """Slurm fills the lightest nodes first. Of equals, the dearest and those nearest to release stay unused."""
        price = self._price_of.get(node.name)
        paid = price is not None
        return (node.drained, node.weight, paid, not node.cpus_used, price or 0, -(node.last_busy_at or 0))


def _usable_nodes(cluster: Cluster, supplies: Sequence[Supply]) -> list[Node]:
    resumable = frozenset().union(*(supply.resumable for supply in supplies))
    return [
        node
        for node in cluster.nodes.values()
        if node.up and (not node.drained or node.name in resumable) and node.name not in cluster.reserved_now
    ]


def _free_rooms(cluster: Cluster, nodes: Sequence[Node]) -> Iterator[Room]:
    rows = {name: each.rows for name, each in cluster.partitions.items() if each.forces_sharing and each.rows > 1}
    jobs_on = Counter(name for job in cluster.placed for name in job.nodes) if rows else Counter()
    for node in nodes:
        shape = node.shape
        cpus, memory = shape.cpus - node.cpus_used, shape.memory - node.memory_used
        free = gres.less(shape.gres, node.gres_used)
        room = Room(node.name, shape, node.partitions, cpus, memory, free, owner=node.owner)
        if rows and node.cpus_used and (shared := [rows[name] for name in node.partitions if name in rows]):
            # Slurm does not show the rows. Each job is in one, so the others are empty.
            taken = min(max(jobs_on[node.name], 1), *shared)
            room.rows = (cpus,) * taken + (shape.cpus,) * (min(shared) - taken)
            room.cpus = max(room.rows)
        yield room


def _how_it_counts(job: WaitingJob, tally: _Tally) -> str:
    rest = f" for {tally.placed} array task{'s' * (tally.placed > 1)}" if job.copies > 1 else ""
    if tally.stopped_by:
        rest += f"; beyond them {tally.stopped_by}"
    if not tally.opened:
        return f"it fits on nodes that are free or already counted{rest}"
    of = f" of pool {' and '.join(tally.pools)}" if any(tally.pools) else ""
    return f"it needs {tally.opened} more node{'s' * (tally.opened > 1)}{of}{rest}"
