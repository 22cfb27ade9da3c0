"""Which of the inventory's hosts a pull applies. ansible-pull runs all their tasks on this machine."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ....module_utils._common.errors import RefusalError

Groups = Mapping[str, Sequence[str]]

_MACHINES = ("slurm_master", "slurm_node_image", "tf_serving", "gitops_hosts")


@dataclass(frozen=True)
class Selection:
    hosts: list[str]
    faults: list[str]  # they fail a run but do not stop it, so that a commit can still mend gitops_also_applies


def select(groups: Groups, own_name: str, also_applies: Sequence[str]) -> Selection:
    """`groups` is as Ansible's variable of that name."""
    hosts, faults = {own_name} & set(groups["all"]), []
    if not hosts:
        faults.append(f"The inventory has no host {own_name}, under which name this host was set up.")
    machines = {host for group in _MACHINES for host in groups.get(group, ())} - {own_name}
    for name in also_applies:
        matched = set(groups.get(name, {name} & set(groups["all"])))
        if not matched:
            faults.append(f"gitops_also_applies has {name!r}, which matches no host; name a group or a host.")
        if others := sorted(matched & machines):
            faults.append(
                f"gitops_also_applies has {name!r}, which would apply the part of {', '.join(others)} to this host; "
                "let each machine pull its own."
            )
        hosts |= matched - machines
    return Selection(sorted(hosts), faults)


def groups_in(graph: str) -> Groups:
    """From `ansible-inventory --graph`, which unlike --list opens no other host's vault."""
    groups: dict[str, set[str]] = {"all": set()}
    parents = ["all"]
    for branches, name in re.findall(r"^((?:  \|)+)--(.+)$", graph, re.MULTILINE):
        del parents[branches.count("|") :]
        if name.startswith("@"):
            parents.append(name[1:-1])
            groups.setdefault(parents[-1], set())
        else:
            for group in parents:
                groups[group].add(name)
    return {group: sorted(members) for group, members in groups.items()}


def refuse_a_second_master(groups: Groups, own_name: str, is_leaving: Callable[[str], bool]) -> None:
    """The role scaler looks only at its play, in which a pull leaves just this host."""
    masters = groups.get("slurm_master", ())
    if own_name in masters and len(masters) > 1:
        staying = [host for host in masters if not is_leaving(host)]
        if own_name in staying and len(staying) > 1:
            raise RefusalError(
                f"Only one scaler may run, and slurm_master has {', '.join(staying)}. "
                "Keep only the primary master in it, or give each cluster an inventory of its own."
            )
