"""When Slurm's answer cannot show that a node is free, no node is removed."""

from __future__ import annotations

from .. import hostlist
from ..slurm.model import Cluster
from .rules import Rules


def why_implausible(cluster: Cluster, rules: Rules) -> str | None:
    if rules.stable_nodes and cluster.nodes.keys().isdisjoint(rules.stable_nodes):
        return "Slurm lists none of the nodes in slurm.stable-nodes"
    return why_jobs_may_be_hidden(cluster)


def why_jobs_may_be_hidden(cluster: Cluster) -> str | None:
    if not cluster.occupied <= cluster.nodes.keys():
        job = next(job for job in cluster.placed if not job.nodes <= cluster.nodes.keys())
        return f"job {job.id} is on {hostlist.fold(job.nodes - cluster.nodes.keys())}, which Slurm does not list"
    unclear = (each.what for each in cluster.unreadable if each.may_hold_nodes)
    return next((f"{what} cannot be parsed and may be using any node" for what in unclear), None)
