"""Read-only checks along the chain from a waiting job to a node that runs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from . import exclusion, hostlist
from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import Cloud, Fleet, Server
from .cloud.reader import FleetReader
from .config import Settings
from .errors import SlurmError
from .observer import partition_features
from .planning import concerns, lease, ownership, placeholders
from .planning.members import GONE, Standing
from .planning.rules import Pool, Rules
from .planning.snapshot import Snapshot
from .slurm import support
from .slurm.model import Cluster, Config, Slurm
from .state import Memory
from .status import Picture, Status

_OLDEST_SLURM = (22, 5)
_FIRST_WITH_DYNAMIC_FANOUT = (23, 11)
_NO_FANOUT = 65533
_DEFAULT_FEATURE = "burst"
_STALE_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    link: str
    ok: bool
    detail: str
    advisory: bool = False  # worth a warning, though it stands in nobody's way
    pid: int | None = None
    made_for: str | None = None  # the role knows this cluster's ID, and compares the two


def preflight(
    settings: Settings, slurm: Slurm, clouds: Mapping[str, Cloud], clock: Clock, host: str, memory: Memory | None = None
) -> Iterator[Finding]:
    """Whether a scaler could work here."""
    if jar := exclusion.running_jar():
        mend = "set scaler_take_over to true, or scaler_observe to watch beside it"
        yield Finding("jar", False, f"the Java scaler runs as process {jar}; {mend}", pid=jar)

    rules, fleets = Rules.from_settings(settings), {}
    servers: dict[str, Server | None] = {}
    for pool in rules.pools:
        cloud = clouds[pool.name]
        try:
            fleets[pool.name], found = FleetReader(cloud, clock, settings.as_.list_instance_limit).read()
            servers.update(found)
            yield from _group(pool, fleets[pool.name], cloud.enabled_policies(), rules.grows_by_metric)
        except CloudError as error:
            yield Finding("cloud", False, pool.about(f"{error}{_cloud_mend(error, pool)}"))

    try:
        config = slurm.config()
        if config.version < _OLDEST_SLURM:
            yield Finding("slurm", False, f"Slurm is {_version(config)}, and dynamic nodes need 22.05 or later")
            return
        cluster = slurm.read()
        yield Finding("slurm", True, f"Slurm {_version(config)} answers")
        if warning := support.version_warning(config):
            yield Finding("slurm", True, warning, advisory=True)
        if obstacle := support.topology_obstacle(config):
            yield Finding("topology", False, obstacle)
        for partition in rules.partitions:
            if warning := support.topology_warning(config, partition, cluster.nodes.values()):
                yield Finding("topology", True, warning, advisory=True)
        features = partition_features(slurm, cluster, rules.partitions)
    except SlurmError as error:
        yield Finding("slurm", False, str(error))
        return
    snapshot = Snapshot(clock.now(), host, cluster, fleets, features, servers)
    yield _slurm_conf(rules, snapshot)
    yield from _stable_nodes(rules, cluster)
    # The jar has served these groups from this host, so they are this cluster's.
    yield from _image(rules, snapshot) if jar else _ownership(rules, snapshot, memory or Memory())
    if rival := lease.other_scaler(snapshot.slots, host, snapshot.now):
        yield Finding("sole scaler", False, f"{rival} serves this cluster; remove it there first")


def for_an_observer(findings: Iterable[Finding]) -> list[Finding]:
    """An observer needs only to read. The rest is what to mend before it takes over."""
    return [
        finding if finding.ok or finding.link in ("cloud", "slurm") else replace(finding, ok=True, advisory=True)
        for finding in findings
        if finding.link != "jar"
    ]


def outcome(settings: Settings, slurm: Slurm, status: Status, now: float) -> Iterator[Finding]:
    """Whether the scaler that runs here is doing its work."""
    picture = status.picture
    if not status.running:
        yield Finding("daemon", False, "it is not running; see `journalctl -u slurm-scaler`")
    elif picture is None or not picture.is_fresh(now) or status.errors:
        yield Finding("daemon", False, "; ".join(status.errors) or "it has finished no round in two minutes")
    else:
        yield Finding("daemon", True, f"process {status.pid} finished a round {now - picture.at:.0f} s ago")
    if picture is None or status.observing:
        return

    on = [name for name, is_on in picture.brakes.items() if is_on]
    yield Finding("brakes", not on, "; ".join(picture.warnings[:2]) if on else "none is on")
    yield from _cost_and_growth(picture)
    slots = [node for node in slurm.nodes().values() if placeholders.is_placeholder(node) and "FUTURE" in node.state]
    for pool in Rules.from_settings(settings).pools:
        if pool.name in picture.unread_pools:
            continue  # the daemon's error has said so
        if not (seen := picture.pools.get(pool.name)):
            yield Finding("group", False, pool.about("the daemon does not serve it; restart it to read the config"))
            continue
        enabled = seen.group_status == "INSERVICE" or not seen.growth_limit  # the daemon may pause it for a moment
        yield Finding(
            "group", enabled, pool.about("it is enabled" if enabled else f"it is {seen.group_status}; enable it")
        )
        ready = sum(placeholders.pool_of(slot) == pool.name and pool.partition in slot.partitions for slot in slots)
        detail = f"{pool.partition} accepts jobs for {ready} of the group's {seen.maximum} nodes"
        yield Finding("placeholders", ready >= seen.maximum, pool.about(detail))
        if seen.lacking:
            yield Finding("image", False, pool.about(concerns.lack(seen.lacking)))

    unwell = {Standing.AILING.value, Standing.FAULTY.value}
    faults = [
        f"{m.node or m.instance_name}: {m.detail}" for m in picture.members if m.standing in unwell and m.detail != GONE
    ]
    joined = sum(member.node is not None for member in picture.members)
    yield Finding("nodes", not faults, "; ".join(faults) or f"{joined} of {len(picture.members)} instances have joined")

    age = now - (status.metric_reported_at or 0)
    fresh = age <= settings.task.metric_report_period + _STALE_SECONDS
    detail = f"Cloud Eye took it {age:.0f} s ago" if fresh else "Cloud Eye has not taken it lately; see scaler.log"
    yield Finding("metric", fresh, detail)


def _cost_and_growth(picture: Picture) -> Iterator[Finding]:
    unused = "; ".join(f"{server.name} is billed without a job: {server.detail}" for server in picture.unused)
    yield Finding("cost", not unused, unused or "no server is billed without a job")
    if picture.growth_stopped:
        yield Finding("growth", False, f"jobs wait, and no node is bought: {picture.growth_limit}")
    else:
        yield Finding("growth", True, "nothing keeps waiting jobs from new nodes")


def _ownership(rules: Rules, snapshot: Snapshot, memory: Memory) -> Iterator[Finding]:
    for pool in rules.pools:
        fleet = snapshot.fleets.get(pool.name)
        if (
            fleet
            and fleet.group.made_for
            and not ownership.serves_this_cluster(snapshot, fleet, memory.of(fleet.group.id))
        ):
            made_for = fleet.group.made_for
            yield Finding(
                "ownership", True, f"group {fleet.group.id} was made for cluster {made_for}", made_for=made_for
            )
        if fleet and (names := ownership.unknown_members(snapshot, fleet, memory.of(fleet.group.id))):
            key = f"pools.{pool.name}.group" if pool.name else "as.group"
            yield Finding(
                "ownership",
                False,
                f"this Slurm knows none of the servers in group {fleet.group.id} ({len(names)}, such as {names[0]}), "
                f"so the group may be another cluster's. Check {key}. If it is right, wait until a server has joined "
                "Slurm, or remove the servers in the console",
            )


def _group(pool: Pool, fleet: Fleet, policies: list[str], grows_by_metric: bool) -> Iterator[Finding]:
    group = fleet.group
    size = f"the group has {len(fleet.instances)} of {group.minimum} to {group.maximum} instances"
    yield Finding("cloud", True, pool.about(size))
    if policies and not grows_by_metric:
        mend = f"disable {', '.join(policies)} in the console, or set as.scale-out to metric"
        yield Finding("policies", False, pool.about(f"the group's policies would fight the scaler; {mend}"))
    if grows_by_metric and not policies:
        # The metric has to be reported before an alarm can be made for it, so this must not stop an installation.
        detail = "as.scale-out is metric, and the group has no enabled policy, so it will not grow until it gets one"
        yield Finding("policies", True, pool.about(detail), advisory=True)


def _cloud_mend(error: CloudError, pool: Pool) -> str:
    if error.no_such_group:
        return f". Check {f'pools.{pool.name}' if pool.name else 'as'}.group, and that as.endpoint is its region's"
    if error.status == 401:
        return ". Check user.ak, user.sk, user.project and this host's clock"
    if error.status == 403 or error.code == "AS.0008":
        return ". Check user.project and the keys' permissions"
    return ""


def _slurm_conf(rules: Rules, snapshot: Snapshot) -> Finding:
    cluster, config = snapshot.cluster, snapshot.cluster.config
    lines = []
    if config.select_type != "select/cons_tres":
        lines.append("SelectType=select/cons_tres")
    if config.version < _FIRST_WITH_DYNAMIC_FANOUT and config.tree_width < _NO_FANOUT:
        lines.append(f"TreeWidth={_NO_FANOUT}")
    if not (gres_types := {gres.name for pool in rules.pools for gres in pool.gres}) <= config.gres_types:
        lines.append(f"GresTypes={','.join(sorted(gres_types | config.gres_types))}")
    if len(snapshot.fleets) == len(rules.pools):
        others = placeholders.count_other_nodes(snapshot.unmatched) + len(rules.stable_nodes - cluster.nodes.keys())
        needed = placeholders.slots_needed(others, sum(fleet.group.maximum for fleet in snapshot.fleets.values()))
        if config.max_node_count < needed:
            lines.append(f"MaxNodeCount={needed}")
    for partition in rules.partitions:
        if snapshot.partition_features[partition] is None:
            lines += _partition_lines(rules, cluster, partition)
    if lines:
        return Finding("slurm.conf", False, "\n".join([f"set these in {config.path} and restart slurmctld:", *lines]))
    return Finding("slurm.conf", True, f"new nodes can join {', '.join(rules.partitions)}")


def _partition_lines(rules: Rules, cluster: Cluster, partition: str) -> list[str]:
    """A NodeSet for each pool, by a feature that no other partition's pool has."""
    elsewhere = frozenset().union(*(pool.features for pool in rules.pools if pool.partition != partition))
    fallback = _DEFAULT_FEATURE if len(rules.partitions) == 1 else partition
    sets = {
        min(pool.features - elsewhere, default=fallback): "-".join(filter(None, ("elastic", pool.name)))
        for pool in rules.pools
        if pool.partition == partition
    }
    static = [node.name for node in cluster.nodes.values() if partition in node.partitions and not node.dynamic]
    nodes = ",".join(filter(None, (hostlist.fold(static), *sets.values())))
    rest = "  # keep the line's other settings" if partition in cluster.partitions else ""
    node_sets = [f"NodeSet={name} Feature={feature}" for feature, name in sets.items()]
    return [*node_sets, f"PartitionName={partition} Nodes={nodes}{rest}"]


def _image(rules: Rules, snapshot: Snapshot) -> Iterator[Finding]:
    """The jar may have told Slurm of each node itself. This scaler leaves that to the node."""
    nodes, now, timeout = snapshot.node_of, snapshot.now, rules.register_timeout
    launched = (item for item in snapshot.instances if not item.added_by_hand)
    doubtful = [
        item.name
        for item in launched
        if ((node := nodes.get(item.key)) and (not node.dynamic or "CLOUD" in node.state))
        or (not node and now - (item.joined_at or now) > timeout)
    ]
    if doubtful:
        yield Finding(
            "image",
            True,
            f"{', '.join(doubtful)} did not register with Slurm by itself, so new servers of its image will not, "
            "and would be removed. Prepare an image with playbooks/scaler_node_image.yml, and give the group that. "
            "A node that is defined in slurm.conf is never scaled in",
            advisory=True,
        )


def _stable_nodes(rules: Rules, cluster: Cluster) -> Iterator[Finding]:
    stable, partition = rules.stable_nodes, rules.stable_partition
    # Some may be missing: the manual has a stable node listed before it is made.
    if stable and stable.isdisjoint(cluster.nodes):
        detail = f"slurm.stable-nodes is {hostlist.fold(stable)}, and Slurm knows none of them; use sinfo's names"
        yield Finding("stable nodes", False, detail)
    if partition and partition not in cluster.partitions and partition not in rules.partitions:
        detail = f"slurm.stable-partition is {partition}, and Slurm has only {', '.join(cluster.partitions)}"
        yield Finding("stable nodes", False, detail)


def _version(config: Config) -> str:
    return "{}.{:02}".format(*config.version)
