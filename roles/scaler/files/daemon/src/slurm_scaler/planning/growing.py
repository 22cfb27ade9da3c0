"""The group's desired number.

It is lowered only while the group is paused. An enabled group may start a launch just as the number
falls, and would then delete the newcomer, whatever had begun to run on it.
"""

from __future__ import annotations

from . import brakes
from .actions import Action, SetDesired, SetEnabled
from .situation import Situation


def resize(situation: Situation) -> list[Action]:
    if situation.cancelling:
        return _finish_cancelling(situation)
    group, staying, doomed = situation.group, len(situation.staying), len(situation.doomed)
    needed = 0 if situation.brake else situation.demand.nodes_needed
    # Doomed members do not count toward the minimum, or at the minimum they could never be replaced.
    wanted = staying if situation.brake else max(staying - doomed + needed, group.minimum) + doomed
    wanted = max(min(wanted, situation.maximum), min(staying, group.maximum), group.minimum)
    if wanted > max(group.desired, staying) and not situation.brake:
        jobs = sum(verdict.new_nodes > 0 for verdict in situation.demand.verdicts)
        reason = f"{count(needed, 'more node')} needed for {count(jobs, 'waiting job')}"
        return [SetDesired(reason if needed else "to replace a faulty member", group.desired, wanted)]
    if wanted < group.desired and group.enabled:
        # A group retries a failed launch without end, and removes nothing meanwhile.
        if brakes.backoff_left(situation.memory.brakes, situation.now):
            return [SetEnabled(f"to cancel launches that fail: {situation.memory.brakes.short_of}", False)]
        if not group.scaling or staying < len(situation.members):
            return [SetEnabled("to cancel launches that no job needs", False)]
    return []


def limit(situation: Situation) -> str | None:
    """What stands between the queue and more nodes, if anything does."""
    group, wanted = situation.group, len(situation.staying) + situation.demand.nodes_needed
    if situation.brake:
        return situation.brake
    if wanted > situation.maximum and situation.demand.nodes_needed:
        bound = "the group's maximum" if situation.maximum == group.maximum else "the room in Slurm's MaxNodeCount"
        return f"{bound} of {situation.maximum}, while the queue could use {wanted}"
    if wanted > group.desired and situation.demand.nodes_needed and group.scaling:
        return "the group's present activity, which has to end first"
    return None


def _finish_cancelling(situation: Situation) -> list[Action]:
    group = situation.group
    present = min(max(len(situation.staying), group.minimum), group.maximum)
    if group.scaling:
        return []  # an instance may yet come, and the number must not end up below the members
    if group.desired != present:
        return [SetDesired("to cancel launches", group.desired, present)]
    return [SetEnabled("the launches are cancelled", True)]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
