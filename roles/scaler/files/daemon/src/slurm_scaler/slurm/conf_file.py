"""Reads from Slurm's files what its commands do not show: which new nodes join a partition, and its topology."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from .. import hostlist

_MAX_INCLUDE_DEPTH = 10
_TOPOLOGY_KINDS = ("tree", "block", "ring", "torus3d")


def partition_features(path: Path, cluster: str, partition: str) -> tuple[str, ...] | None:
    """Empty where all new nodes join, else the features that make one join, and None where no new node would."""
    records = list(_records(path, cluster))
    node_sets = {record["nodeset"]: record for record in records if "nodeset" in record}
    members = _members(_partition(records, partition).get("nodes", ""))
    # Slurm goes through the sets once, so a set may name only a later one.
    for name, node_set in node_sets.items():
        if name in members:
            by_feature = [f"feature{{{node_set['feature']}}}"] if "feature" in node_set else []
            at = members.index(name)
            members[at : at + 1] = by_feature + _members(node_set.get("nodes", ""))
    if "ALL" in map(str.upper, members):
        return ()
    return tuple(dict.fromkeys(re.findall(r"\bfeature\{([^}]+)\}", ",".join(members)))) or None


def partition_topology(path: Path, cluster: str, partition: str) -> str | None:
    """Its plugin by topology.yaml, which overrides TopologyPlugin. None where there is no such file."""
    try:
        topologies = yaml.safe_load(path.with_name("topology.yaml").read_bytes())
    except FileNotFoundError:
        return None
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    if not (isinstance(topologies, list) and topologies and all(isinstance(each, dict) for each in topologies)):
        raise ValueError("the file is not a list of topologies")
    name = _partition(_records(path, cluster), partition).get("topology")
    named = [each for each in topologies if name and str(each.get("topology")) == name]
    chosen = [*named, *(each for each in topologies if each.get("cluster_default")), *topologies][0]
    return "topology/" + next((kind for kind in _TOPOLOGY_KINDS if chosen.get(kind)), "flat")


def _partition(records: Iterable[dict[str, str]], name: str) -> dict[str, str]:
    defaults: dict[str, str] = {}
    found: dict[str, str] = {}
    for record in records:
        if record.get("partitionname", "").upper() == "DEFAULT":
            defaults.update(record)
        elif record.get("partitionname") == name:
            found = {**defaults, **record}
    return found


def _members(nodes: str) -> list[str]:
    """The names of nodes and of NodeSets, which a range may stand for, and functions such as `feature{gpu}`."""
    members: list[str] = []
    for item in re.findall(r"(?:\[[^]]*\]|[^\s,])+", nodes):
        try:
            members += sorted(hostlist.expand(item)) if "[" in item else [item]
        except ValueError:
            members.append(item)
    return members


def _records(path: Path, cluster: str) -> Iterator[dict[str, str]]:
    for line in _lines(path, cluster):
        yield {key.lower(): value.strip('"') for key, value in re.findall(r'(\w+)\s*=\s*("[^"]*"|\S*)', line)}


def _lines(path: Path, cluster: str, depth: int = 0) -> Iterator[str]:
    uncommented = re.sub(r"(?<!\\)#.*", "", path.read_text(encoding="utf-8", errors="replace"))
    for line in re.sub(r"\\[ \t]*\n", "", uncommented).splitlines():
        include = re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE)
        if not include:
            yield line
        elif depth < _MAX_INCLUDE_DEPTH:
            for included in sorted(glob.glob(str(path.parent / include[1].replace("%c", cluster.lower())))):
                yield from _lines(Path(included), cluster, depth + 1)
