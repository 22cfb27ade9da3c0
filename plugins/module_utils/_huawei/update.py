"""Changes a group without changing its size, which the scaler may be setting at the same time."""

from __future__ import annotations

from .client import CloudError
from .declared import Json
from .found import FoundGroup
from .service import AutoScaling

_MINIMUM, _MAXIMUM, _DESIRED = "min_instance_number", "max_instance_number", "desire_instance_number"
_DESIRED_UNCHANGED, _ADDRESS_POLICY_FIXED = "AS.2028", "AS.2057"


class FixedAddressPolicyError(Exception):
    """The service does not let this group's delete_publicip change."""

    def __init__(self, group_id: str) -> None:
        super().__init__(group_id)
        self.group_id = group_id


def update_group(service: AutoScaling, group_id: str, changes: Json) -> None:
    """The service may reset an omitted desired number to the minimum, and may refuse an unchanged one."""
    before = _read(service, group_id)
    body = {_MINIMUM: before.minimum, _MAXIMUM: before.maximum, **changes}
    body[_DESIRED] = max(before.desired, body[_MINIMUM])
    without_desired = {key: value for key, value in body.items() if key != _DESIRED}
    try:
        # At the minimum, omitting the desired number is always right, and cannot overwrite a change by the scaler.
        _send(service, before.id, without_desired if before.desired == body[_MINIMUM] else body)
    except CloudError as error:
        if error.code != _DESIRED_UNCHANGED:
            raise
        _send(service, before.id, without_desired)

    # The service has no conditional write, but takes some seconds to start deleting servers.
    after = _read(service, group_id)
    if before.members <= before.desired and after.members > after.desired and not after.scaling:
        size = {_MINIMUM: after.minimum, _MAXIMUM: max(after.maximum, after.members), _DESIRED: after.members}
        service.update_group(after.id, size)


def _read(service: AutoScaling, group_id: str) -> FoundGroup:
    """Uses the list call, so that the controller's keys need no permission to show a single group."""
    for group in service.groups():
        if group.id == group_id:
            return group
    # Not retried: if the group is only slow to be listed, a retry would create a second group.
    raise CloudError(f"The cloud does not list the scaling group {group_id} yet. Wait a minute, and run again.")


def _send(service: AutoScaling, group_id: str, body: Json) -> None:
    try:
        service.update_group(group_id, body)
    except CloudError as error:
        if error.code == _ADDRESS_POLICY_FIXED and "delete_publicip" in body:
            raise FixedAddressPolicyError(group_id) from None
        raise
