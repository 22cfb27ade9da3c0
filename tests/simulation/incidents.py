"""What users, operators, machines and the cloud do during a history."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from slurm_scaler.sim.scheduler import Job
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import Node, Request, Reservation, Shape
from tests.simulation.cloud import ScriptedGroup
from tests.simulation.faults import FaultRates
from tests.simulation.world import World

_NOT_AN_OPERATORS = ("NHC: check_fs_mount: /home", "Prolog/Epilog failure", "Bad core count", "Kill task failed")
_LONG_JOB_SECONDS = 100_000


class Incidents:
    def __init__(self, world: World, rng: random.Random, all_rates: Sequence[FaultRates]) -> None:
        self._world = world
        self._rng = rng
        self._all_rates = all_rates
        self._ended = False
        self._over_quota: set[str] = set()
        self._jobs_to_cancel: list[Job] = []
        self._hidden_until = 0.0
        self.by_hand = [world.cloud.add_by_hand("by-hand")] if rng.random() < 0.2 else []
        self.held: dict[str, str] = {}  # server IDs, by the name of a node that an operator drained or reserved
        self.foreign: list[str] = []  # IDs of servers that work for another cluster
        self.paused_groups: list[ScriptedGroup] = []
        self.tried_by_a_job: set[str] = set()  # a job that fails at once leaves no other trace on its nodes
        self.disk_has_filled = False
        world.slurm.refuses = lambda job: job.id in self._over_quota
        world.slurm.reason_of = self._reason_of

    def choices(self) -> list[Callable[[], None]]:
        world, rng = self._world, self._rng
        on_a_node = (
            *(self.lose, self._crash, self._crash, self._crash, self._hold, self._suspend),
            *(self._drain_by_machine, self._name_in_a_held_job, self._order_removal, self._hide_record),
        )
        return [
            *(partial(self._for_a_while, cloud, "stock", rng.choice([0, 0, 1, 2])) for cloud in world.clouds.values()),
            partial(self._for_a_while, rng.choice(list(world.machines_of.values())), "boot_seconds", None),
            partial(self._for_a_while, rng.choice(list(world.clouds.values())), "deleted", True),
            partial(self._new_image, rng.choice(list(world.clouds.values()))),
            partial(self._pause_in_the_console, rng.choice(list(world.clouds.values()))),
            *[self._reclaim_spot_servers] * (len(world.clouds) - 1),
            *(partial(self._outage, rates) for rates in self._all_rates),
            *(partial(self._on_some_node, act) for act in on_a_node),
            lambda: setattr(world.clock, "error", rng.choice([-600, -120, 120, 600])),
            partial(self._for_a_while, world.clock, "error", rng.choice([-8, 8]) * 3600),
            self._announce_maintenance,
            self._spend_a_quota,
            self._fail_jobs,
            self._start_a_health_check,
            self._queue_behind_a_long_job,
            self._fill_the_disk,
            self._serve_another_cluster,
        ]

    @property
    def prevent_decisions(self) -> bool:
        """It cannot read a side, cannot trust what it reads, or cannot remember."""
        world = self._world
        until = max(self._hidden_until, *(rates.outage_until for rates in self._all_rates))
        return world.clock.monotonic() < until or world.store.is_full or any(c.deleted for c in world.clouds.values())

    def submit(self, held: bool = False) -> Job:
        width = self._rng.choice([1, 1, 1, 2, 4])
        shared = self._rng.choice([0, 4000])
        request = Request(tasks=width, cpus_per_task=2, min_nodes=width, max_nodes=width, memory_per_node=shared)
        gpu_pool, partition = self._world.settings.all_pools.get("gpu"), ""
        if gpu_pool and self._rng.random() < 0.3:
            request, partition = request._replace(gres_per_node=(Gres("gpu"),)), gpu_pool.partition or ""
        return self._world.slurm.submit(request, self._rng.uniform(10, 240), partition, held)

    def revive_dead_nodes(self) -> None:
        world = self._world
        for pool, cloud in world.clouds.items():
            for key, instance in cloud.instances.items():
                overdue = world.clock.cloud_time.now() - (instance.joined_at or 0) > 180
                if overdue and instance.life_cycle == "INSERVICE" and key in world.machines.running:
                    hostname, address = world.machines.running[key]
                    if key not in self.foreign and (not (node := world.slurm.records.get(hostname)) or node.down):
                        world.slurm.register(hostname, address, world.machines_of[pool].shape)

    def end(self) -> None:
        """The faults stop, and the operator undoes what people did: nothing more than that."""
        world, slurm = self._world, self._world.slurm
        self._ended = True
        for rates in self._all_rates:
            vars(rates).update(vars(FaultRates()))
        for pool, cloud in world.clouds.items():
            cloud.stock, world.machines_of[pool].boot_seconds = None, 60
        for group in self.paused_groups:
            group.set_enabled(True)
        slurm.fails_jobs = lambda _node: None
        slurm.reservations[:] = [each for each in slurm.reservations if each.whole_cluster]
        slurm.update_nodes(list(self.held), state="resume")
        for job in [job for job in slurm.jobs.values() if job.state == "SUSPENDED" or job in self._jobs_to_cancel]:
            slurm.cancel(job)
        for job in slurm.jobs.values():  # one that came while the clock was ahead would look deferred
            job.submitted_at = min(job.submitted_at, world.clock.now())
        while self.foreign:
            self.lose(self.foreign.pop())
        self.held.clear()
        self.paused_groups.clear()

    def _for_a_while(self, target: object, name: str, value: object) -> None:
        usual = getattr(target, name)
        setattr(target, name, value)
        self._world.clock.call_later(self._rng.uniform(60, 400), lambda: setattr(target, name, usual))

    def _outage(self, rates: FaultRates) -> None:
        rates.outage_until = self._world.clock.monotonic() + self._rng.uniform(30, 400)

    def _new_image(self, cloud: ScriptedGroup) -> None:
        cloud.state = replace(cloud.state, configuration_id="c2")

    def _pause_in_the_console(self, cloud: ScriptedGroup) -> None:
        if cloud.state.enabled and not cloud.deleted:
            cloud.set_enabled(False)
            self.paused_groups.append(cloud)

    def _fill_the_disk(self) -> None:
        self.disk_has_filled = True
        self._for_a_while(self._world.store, "is_full", True)

    def _announce_maintenance(self) -> None:
        """It is so far off that it stands in no job's way, and is never cancelled."""
        self._world.slurm.reservations.append(Reservation("next year", frozenset(), False, whole_cluster=True))

    def _spend_a_quota(self) -> None:
        self._jobs_to_cancel.append(job := self.submit(held=True))
        self._over_quota.add(job.id)
        job.held = False

    def _reason_of(self, job: Job) -> str:
        """Slurm gets as far as the limits only if there are nodes for the job."""
        if job.id not in self._over_quota:
            return "Resources"
        free = (n for n in self._world.slurm.records.values() if n.up and not n.drained and not n.cpus_used)
        has_nodes = sum(node.shape.cpus > 1 for node in free) >= job.request.min_nodes
        return "AssocGrpCPUMinutesLimit" if has_nodes else "ReqNodeNotAvail"

    def _fail_jobs(self) -> None:
        reason = self._rng.choice(["Prolog error", "Not responding"])

        def fails(node: str) -> str | None:
            self.tried_by_a_job.add(node)
            return None if node in self.held or node == "by-hand" else reason

        self._world.slurm.fails_jobs = fails

    def _start_a_health_check(self) -> None:
        """It drains every node. One that flaps resumes them again, which restarts Slurm's LastBusyTime."""
        flaps = self._rng.random() < 0.5

        def check() -> None:
            for _key, node in self._nodes():
                if node.up and not node.drained and not self._ended:
                    self._world.slurm.update_nodes([node.name], state="drain", reason=_NOT_AN_OPERATORS[0])
                elif node.drained and node.reason == _NOT_AN_OPERATORS[0] and (flaps or self._ended):
                    self._world.slurm.update_nodes([node.name], state="resume")
            if not self._ended:
                self._world.clock.call_later(45, check)

        check()

    def _queue_behind_a_long_job(self) -> None:
        slurm, width = self._world.slurm, self._world.cloud.state.maximum - len(self.by_hand)
        self._jobs_to_cancel.append(slurm.submit(Request(cpus_per_task=2), _LONG_JOB_SECONDS))
        slurm.submit(Request(tasks=width, cpus_per_task=2, min_nodes=width, max_nodes=width), 10)

    def _serve_another_cluster(self) -> None:
        """A server of the group joins another Slurm, whose scaler protects it."""
        world, cloud = self._world, self._world.cloud
        if cloud.deleted or cloud.state.desired >= cloud.state.maximum or cloud.state.desired != len(cloud.instances):
            return
        usual, world.machines.boot_seconds = world.machines.boot_seconds, None
        key = cloud.add_by_hand("node_ELSEWHERE")
        world.machines.boot_seconds = usual
        configuration = cloud.state.configuration_id
        theirs = replace(cloud.instances[key], added_by_hand=False, protected=True, configuration_id=configuration)
        cloud.instances[key] = theirs
        self.foreign.append(key)

    def _nodes(self) -> list[tuple[str, Node]]:
        """Those that an incident may hit."""
        records, running = self._world.slurm.records, self._world.machines.running
        spared = (*self.by_hand, *self.held.values(), *self.foreign)
        return [
            (key, records[name]) for key, (name, _address) in running.items() if name in records and key not in spared
        ]

    def _on_some_node(self, act: Callable[[str, Node], None]) -> None:
        if free := [(key, node) for key, node in self._nodes() if node.up and not node.drained]:
            act(*self._rng.choice(free))

    def _reclaim_spot_servers(self) -> None:
        """Several at once, whether they are booting, busy or being removed."""
        for key in list(self._world.cloud.all_servers):
            if key not in (*self.by_hand, *self.held.values(), *self.foreign) and self._rng.random() < 0.7:
                self.lose(key)

    def lose(self, key: str, _node: Node | None = None) -> None:
        killed = list(self._world.slurm.killed)
        next(cloud for cloud in self._world.clouds.values() if key in cloud.all_servers).delete_server(key)
        self._world.slurm.killed = killed  # not the scaler's doing

    def _crash(self, _key: str, node: Node) -> None:
        self._world.slurm.switch_off(node.name, by_accident=True)

    def _hold(self, key: str, node: Node) -> None:
        # Slurm cannot drain on a condition, so an operator who acts in the instant before we do is not simulated.
        if node.cpus_used and key not in self._world.store.current_controls.remove:
            self.held[node.name] = key
            if self._rng.random() < 0.5:
                self._world.slurm.update_nodes([node.name], state="drain", reason="an operator's")
            else:
                self._world.slurm.reservations.append(Reservation("r", frozenset([node.name]), active=False))

    def _suspend(self, _key: str, node: Node) -> None:
        for job in self._world.slurm.jobs.values():
            if job.state == "RUNNING" and node.name in job.shares:
                self._world.slurm.suspend(job)

    def _drain_by_machine(self, _key: str, node: Node) -> None:
        self._world.slurm.update_nodes([node.name], state="drain", reason=self._rng.choice(_NOT_AN_OPERATORS))

    def _name_in_a_held_job(self, _key: str, node: Node) -> None:
        self._jobs_to_cancel.append(
            self._world.slurm.submit(Request(required_nodes=frozenset([node.name])), 10, held=True)
        )

    def _order_removal(self, key: str, _node: Node) -> None:
        self._world.store.current_controls = self._world.store.current_controls.model_copy(update={"remove": [key]})

    def _hide_record(self, _key: str, node: Node) -> None:
        """The node is missing from Slurm's list while it has a job, or its record cannot be understood."""
        slurm, clock, is_missing = self._world.slurm, self._world.clock, self._rng.random() < 0.5
        real_nodes, self._hidden_until = slurm.nodes, clock.monotonic() + 400

        def nodes() -> dict[str, Node]:
            listed = dict(real_nodes())
            if clock.monotonic() < self._hidden_until and node.name in listed:
                if not is_missing:
                    listed[node.name] = Node(
                        node.name, Shape(0, 0), frozenset(["UNKNOWN"]), frozenset(), unreadable="?"
                    )
                elif listed[node.name].cpus_used:
                    del listed[node.name]
            return listed

        vars(slurm)["nodes"] = nodes
