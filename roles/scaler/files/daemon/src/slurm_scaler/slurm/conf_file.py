"""Reads from slurm.conf what no command shows: which new nodes a partition takes in."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from pathlib import Path

_MAX_INCLUDE_DEPTH = 10


def partition_features(path: Path, cluster: str, partition: str) -> tuple[str, ...] | None:
    """Empty for `Nodes=ALL`, its NodeSets' features where it has any, and None where no new node would join."""
    feature_of: dict[str, str] = {}
    default_nodes = nodes = ""
    for line in _lines(path, cluster):
        fields = {key.lower(): value.strip('"') for key, value in re.findall(r'(\w+)\s*=\s*("[^"]*"|\S*)', line)}
        if "nodeset" in fields and "feature" in fields:
            feature_of[fields["nodeset"]] = fields["feature"]
        elif fields.get("partitionname", "").upper() == "DEFAULT":
            default_nodes = fields.get("nodes", default_nodes)
        elif fields.get("partitionname") == partition:
            nodes = fields.get("nodes", default_nodes)

    members = nodes.split(",")
    if "ALL" in map(str.upper, members):
        return ()
    return tuple(feature_of[member] for member in members if member in feature_of) or None


def _lines(path: Path, cluster: str, depth: int = 0) -> Iterator[str]:
    uncommented = re.sub(r"(?<!\\)#.*", "", path.read_text(encoding="utf-8", errors="replace"))
    for line in re.sub(r"\\[ \t]*\n", "", uncommented).splitlines():
        include = re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE)
        if not include:
            yield line
        elif depth < _MAX_INCLUDE_DEPTH:
            for included in sorted(glob.glob(str(path.parent / include[1].replace("%c", cluster)))):
                yield from _lines(Path(included), cluster, depth + 1)
