"""Read-only checks along the chain from a waiting job to a node that runs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from . import exclusion, hostlist
from .clock import Clock
from .cloud.connection import CloudError
from .cloud.model import Cloud, Fleet
from .cloud.reader import FleetReader
from .config import Settings
from .errors import SlurmError
from .planning import lease, matching, placeholders
from .planning.members import Standing
from .slurm.model import Cluster, Config, Slurm
from .status import Status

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


def preflight(settings: Settings, slurm: Slurm, cloud: Cloud, clock: Clock, host: str) -> Iterator[Finding]:
    """Whether a scaler could work here."""
    if jar := exclusion.running_jar():
        mend = "set scaler_take_over to true, or scaler_observe to watch beside it"
        yield Finding("jar", False, f"the Java scaler runs as process {jar}; {mend}", pid=jar)

    fleet = None
    try:
        fleet = FleetReader(cloud, settings.as_.list_instance_limit).read()
        yield from _group(fleet, cloud.enabled_policies())
    except CloudError as error:
        yield Finding("cloud", False, f"{error}{_cloud_mend(error)}")

    try:
        config = slurm.config()
        if config.version < _OLDEST_SLURM:
            yield Finding("slurm", False, f"Slurm is {_version(config)}, and dynamic nodes need 22.05 or later")
            return
        cluster = slurm.read()
        yield Finding("slurm", True, f"Slurm {_version(config)} answers")
        yield _slurm_conf(settings, slurm, cluster, fleet)
    except SlurmError as error:
        yield Finding("slurm", False, str(error))
        return
    yield from _stable_nodes(settings, cluster)
    if jar and fleet:
        yield from _image(settings, cluster, fleet, clock.now())
    if rival := lease.other_scaler(cluster, host, clock.now()):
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
    elif picture is None or now - picture.at > _STALE_SECONDS or status.errors:
        yield Finding("daemon", False, "; ".join(status.errors) or "it has finished no round in two minutes")
    else:
        yield Finding("daemon", True, f"process {status.pid} finished a round {now - picture.at:.0f} s ago")
    if picture is None or status.observing:
        return

    on = [name for name, is_on in picture.brakes.items() if is_on]
    yield Finding("brakes", not on, "; ".join(picture.warnings[:2]) if on else "none is on")
    enabled = picture.group_status == "INSERVICE" or not picture.growth_limit  # the daemon may pause it for a moment
    yield Finding("group", enabled, "it is enabled" if enabled else f"it is {picture.group_status}; enable it")
    partition = settings.slurm.variable_partition
    slots = [node for node in slurm.nodes().values() if placeholders.is_placeholder(node)]
    ready = sum("FUTURE" in node.state and partition in node.partitions for node in slots)
    detail = f"{partition} accepts jobs for {ready} of the group's {picture.maximum} nodes"
    yield Finding("placeholders", ready >= picture.maximum, detail)

    unwell = {Standing.AILING.value, Standing.FAULTY.value}
    faults = [f"{m.node or m.instance_name}: {m.detail}" for m in picture.members if m.standing in unwell]
    joined = sum(member.node is not None for member in picture.members)
    yield Finding("nodes", not faults, "; ".join(faults) or f"{joined} of {len(picture.members)} instances have joined")

    age = now - (status.metric_reported_at or 0)
    fresh = age <= settings.task.metric_report_period + _STALE_SECONDS
    detail = f"Cloud Eye took it {age:.0f} s ago" if fresh else "Cloud Eye has not taken it lately; see scaler.log"
    yield Finding("metric", fresh, detail)


def _group(fleet: Fleet, policies: list[str]) -> Iterator[Finding]:
    group = fleet.group
    yield Finding(
        "cloud", True, f"the group has {len(fleet.instances)} of {group.minimum} to {group.maximum} instances"
    )
    if policies:
        names = ", ".join(policies)
        yield Finding("policies", False, f"the group's policies would fight the scaler; disable {names} in the console")


def _cloud_mend(error: CloudError) -> str:
    if error.code == "AS.2007":
        return ". Check as.group, and that as.endpoint is its region's"
    if error.status == 401:
        return ". Check user.ak, user.sk, user.project and this host's clock"
    if error.status == 403 or error.code == "AS.0008":
        return ". Check user.project and the keys' permissions"
    return ""


def _slurm_conf(settings: Settings, slurm: Slurm, cluster: Cluster, fleet: Fleet | None) -> Finding:
    config, partition = cluster.config, settings.slurm.variable_partition
    lines = []
    if config.select_type != "select/cons_tres":
        lines.append("SelectType=select/cons_tres")
    if config.version < _FIRST_WITH_DYNAMIC_FANOUT and config.tree_width < _NO_FANOUT:
        lines.append(f"TreeWidth={_NO_FANOUT}")
    if fleet:
        members = {node.name for node in matching.match(fleet, cluster.nodes).values()}
        others = placeholders.count_other_nodes(cluster, members) + len(settings.slurm.stable - cluster.nodes.keys())
        needed = placeholders.slots_needed(others, fleet.group.maximum)
        if config.max_node_count < needed:
            lines.append(f"MaxNodeCount={needed}")
    if partition not in cluster.partitions or slurm.partition_features(config, partition) is None:
        static = [node.name for node in cluster.nodes.values() if partition in node.partitions and not node.dynamic]
        nodes = ",".join(filter(None, (hostlist.fold(static), "elastic")))
        lines.append(f"NodeSet=elastic Feature={min(settings.slurm.feature_set, default=_DEFAULT_FEATURE)}")
        rest = "  # keep the line's other settings" if partition in cluster.partitions else ""
        lines.append(f"PartitionName={partition} Nodes={nodes}{rest}")
    if lines:
        return Finding("slurm.conf", False, "\n".join([f"set these in {config.path} and restart slurmctld:", *lines]))
    return Finding("slurm.conf", True, f"new nodes can join {partition}")


def _image(settings: Settings, cluster: Cluster, fleet: Fleet, now: float) -> Iterator[Finding]:
    """The jar may have told Slurm of each node itself. This scaler leaves that to the node."""
    nodes, timeout = matching.match(fleet, cluster.nodes), settings.slurm.register_timeout_minutes * 60
    launched = (item for item in fleet.instances if not item.added_by_hand)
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


def _stable_nodes(settings: Settings, cluster: Cluster) -> Iterator[Finding]:
    stable, partition = settings.slurm.stable, settings.slurm.stable_partition
    # Some may be missing: the manual has a stable node listed before it is made.
    if stable and stable.isdisjoint(cluster.nodes):
        detail = f"slurm.stable-nodes is {hostlist.fold(stable)}, and Slurm knows none of them; use sinfo's names"
        yield Finding("stable nodes", False, detail)
    if partition and partition not in cluster.partitions and partition != settings.slurm.variable_partition:
        detail = f"slurm.stable-partition is {partition}, and Slurm has only {', '.join(cluster.partitions)}"
        yield Finding("stable nodes", False, detail)


def _version(config: Config) -> str:
    return "{}.{:02}".format(*config.version)
