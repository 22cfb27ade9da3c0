"""What the scaler writes on Slurm's nodes, so that after a crash it can tell what is its own."""

from __future__ import annotations

import json
import re
from enum import Enum

from ..slurm.model import Node

_REASON = re.compile(r"scaler: (idle|removing|lost) instance ([\w-]+)")
_LABEL = re.compile(r'\{"scaler-instance": "([\w-]+)"\}')


class NodeReason(Enum):
    """Why we have taken a node out of service."""

    IDLE = "idle"  # may still be resumed
    REMOVING = "removing"  # never resumed, since the request to delete its server may have been accepted
    LOST = "lost"


def reason(our_reason: NodeReason, instance_id: str) -> str:
    return f"scaler: {our_reason.value} instance {instance_id}"


def reason_on(node: Node) -> tuple[NodeReason, str] | None:
    """Our reason and its instance. On 24.11 a reason outlives the drain, so the state must agree."""
    match = _REASON.fullmatch(node.reason) if node.reason else None
    return (NodeReason(match[1]), match[2]) if match and (node.drained or "DOWN" in node.state) else None


def has_reason(node: Node, our_reason: NodeReason) -> bool:
    found = reason_on(node)
    return found is not None and found[0] is our_reason


def label(instance_id: str) -> str:
    # JSON, because Slurm reads Extra as JSON where extra_constraints is on.
    return json.dumps({"scaler-instance": instance_id})


def labelled_instance(node: Node) -> str | None:
    match = _LABEL.fullmatch(node.extra)
    return match[1] if match else None


def instance_of(node: Node) -> str | None:
    """The instance that this node was last known to be."""
    if labelled := node.extra and labelled_instance(node):
        return labelled
    our_reason = node.reason and reason_on(node)
    return our_reason[1] if our_reason else None


def lease(host: str, now: float) -> str:
    return f"scaler on {host} at {int(now)}"


def lease_on(node: Node) -> tuple[str, float] | None:
    match = re.fullmatch(r"scaler on (\S+) at (\d+)", node.comment)
    return (match[1], float(match[2])) if match else None
