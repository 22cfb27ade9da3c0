"""Which Slurm node each instance is. Names and addresses get reused, so each match is made afresh."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from ..cloud.model import Instance, Server
from ..slurm.model import Node
from . import marks, placeholders

# munge refuses a node whose clock is further off than this.
_CLOCK_SKEW_SECONDS = 300


@lru_cache(maxsize=32768)
def plain(name: str) -> str:
    """A server's name as its own system may write it."""
    return name.partition(".")[0].lower().replace("_", "-")


@lru_cache(maxsize=4)
def plain_names(names: frozenset[str]) -> frozenset[str]:
    return frozenset(map(plain, names))


def names_of(instance: Instance, server: Server | None) -> set[str]:
    names = (instance.name, server.name, server.hostname) if server else (instance.name,)
    return {plain(name) for name in names if name}


def started_since(node: Node, instance: Instance, slack: float = _CLOCK_SKEW_SECONDS) -> bool:
    return node.started_at is not None and node.started_at >= (instance.joined_at or 0) - slack


def may_be(node: Node, instance: Instance) -> bool:
    """A node from slurm.conf may have a DNS name for an address. Its slurmd restarts often, so its boot tells."""
    if node.dynamic:
        return started_since(node, instance)
    return (node.booted_at or 0) > (instance.joined_at or 0)


def match(
    instances: Sequence[Instance], servers: Mapping[str, Server | None], nodes: Mapping[str, Node]
) -> dict[str, Node]:
    """Nodes by instance key: by host name, else by address, else by our label."""
    if not instances:
        return {}
    by_name: dict[str, list[Node]] = defaultdict(list)
    by_address: dict[str, list[Node]] = defaultdict(list)
    by_label: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes.values():
        if not placeholders.is_placeholder(node):
            for name in (plain(node.name), plain(node.hostname)):
                by_name[name].append(node)
            by_address[node.address].append(node)
            by_label[marks.instance_of(node)].append(node)

    def named(instance: Instance, server: Server | None) -> Iterable[Node]:
        return (node for name in names_of(instance, server) for node in by_name.get(name, ()))

    def addressed(instance: Instance, server: Server | None) -> Iterable[Node]:
        found = (node for address in (server.addresses if server else ()) for node in by_address.get(address, ()))
        return (node for node in found if not node.dynamic or started_since(node, instance))

    def labelled(instance: Instance, _server: Server | None) -> Iterable[Node]:
        return by_label.get(instance.key, ())

    matched: dict[str, Node] = {}
    taken: set[str] = set()
    newest_first = sorted(instances, key=lambda instance: -(instance.joined_at or 0))
    for candidates in (named, addressed, labelled):
        for instance in newest_first:
            if instance.key and instance.key not in matched:
                found = candidates(instance, servers.get(instance.key))
                free = [node for node in found if node.name not in taken and not _is_left_over(node, instance)]
                if free:
                    matched[instance.key] = max(free, key=lambda node: (node.started_at or 0, node.name))
                    taken.add(matched[instance.key].name)
    return matched


def _is_left_over(node: Node, instance: Instance) -> bool:
    """The record of an earlier server that had this instance's name or address."""
    return marks.instance_of(node) not in (None, instance.id) and not started_since(node, instance, slack=0)
