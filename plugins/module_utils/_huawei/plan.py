"""From what the account has and what is wanted, to the steps between them. Nothing here calls the cloud."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from .._common.errors import RefusalError
from . import claims, ownership
from .declared import Configuration, Group, Json, Wanted
from .found import POLICY, Account, FoundConfiguration, FoundGroup
from .ownership import Mark
from .steps import (
    CreateConfiguration,
    CreateGroup,
    DeleteConfiguration,
    DeleteGroup,
    ResumeGroup,
    Step,
    UpdateGroup,
    future_id,
)


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    configurations: dict[str, str] = field(default_factory=dict)  # IDs, by declared name
    groups: dict[str, str] = field(default_factory=dict)


def make_plan(account: Account, wanted: Wanted) -> Plan:
    plan = Plan()
    foreign = claims.foreign_groups(account, wanted)
    if foreign and wanted.cluster:
        if wanted.groups:
            mend = "If this inventory is a copy, give scaler_cloud a `name` of its own and no `adopt`. "
            raise RefusalError(claims.explain(foreign[0], wanted.cluster, mend))
        plan.warnings += [claims.explain(group, wanted.cluster, "It is left as it is. ") for group in foreign]

    # Configurations come first, so that a wrong image or flavour is refused before any group changes.
    for configuration in wanted.configurations or ():
        _plan_configuration(plan, account, wanted.owner, configuration)

    groups = [group for group in account.groups if group.status != "DELETING" and group not in foreign]
    for group in wanted.groups or ():
        found = _find(groups, wanted, group) or _plan_creation(plan, wanted, group)
        plan.groups[group.name] = found.id
        _plan_group(plan, wanted, group, found)
    if wanted.groups is not None:
        kept = wanted.served.union(plan.groups.values())
        for found in groups:
            if (
                found.mark
                and found.mark.owner == wanted.owner
                and wanted.covers(found.mark.name)
                and found.id not in kept
            ):
                _plan_departure(plan, wanted, found, found.mark.name)

    # A configuration cannot name its cluster, so it goes with the groups of its name.
    if wanted.configurations is not None and not foreign:
        _plan_pruning(plan, account, wanted)
    return plan


def old_configurations(configurations: Sequence[FoundConfiguration], wanted: Wanted) -> list[FoundConfiguration]:
    current = [_current(configurations, wanted.owner, declared) for declared in wanted.configurations or ()]
    return [found for found in configurations if _is_ours(found, wanted) and found not in current]


def _is_ours(found: FoundConfiguration, wanted: Wanted) -> bool:
    return ownership.owns_configuration(wanted.owner, found.name) and wanted.covers(ownership.declared_name(found.name))


def _current(
    configurations: Sequence[FoundConfiguration], owner: str, declared: Configuration
) -> FoundConfiguration | None:
    identity = (ownership.configuration_name(owner, declared), declared.image)
    alike = (found for found in configurations if (found.name, found.image) == identity)
    return min(alike, key=lambda found: found.id, default=None)


def _plan_configuration(plan: Plan, account: Account, owner: str, declared: Configuration) -> None:
    if found := _current(account.configurations, owner, declared):
        plan.configurations[declared.name] = found.id
        return
    name = ownership.configuration_name(owner, declared)
    new_id = plan.configurations[declared.name] = future_id("configuration", name)
    body = {"scaling_configuration_name": name, "instance_config": declared.instance_config}
    shown = _shown(FoundConfiguration.of({**body, "scaling_configuration_id": new_id}))
    plan.steps.append(CreateConfiguration(f"create configuration {name}", new_id, body, after=shown))


def _plan_pruning(plan: Plan, account: Account, wanted: Wanted) -> None:
    """A member whose configuration is deleted looks as if it had been added by hand, and would never be removed."""
    deleted = {step.id for step in plan.steps if isinstance(step, DeleteGroup)}
    switched = {step.id for step in plan.steps if "scaling_configuration_id" in step.body}
    in_use = set(plan.configurations.values())
    for group in account.groups:
        if group.id not in deleted:
            in_use |= {member.configuration for member in account.members.get(group.id, ())}
            in_use |= set() if group.id in switched else {group.configuration}
            if group.scaling and group.mark and group.mark.owner == wanted.owner:
                return  # its activity may be launching servers that are not listed yet
    for found in account.configurations:
        if _is_ours(found, wanted) and found.id not in in_use:
            plan.steps.append(DeleteConfiguration(f"delete configuration {found.name}", found.id, before=_shown(found)))


def _shown(configuration: FoundConfiguration) -> Json:
    return {key: value for key, value in asdict(configuration).items() if key != "id"}


def _find(groups: Sequence[FoundGroup], wanted: Wanted, declared: Group) -> FoundGroup | None:
    adopted_elsewhere = {other.adopt for other in wanted.groups or () if other is not declared}
    candidates = [found for found in groups if found.id not in adopted_elsewhere]
    ours = [
        found
        for found in candidates
        if found.id == declared.adopt or (found.mark and found.mark.is_of(wanted.owner, declared.name))
    ]
    if len(ours) > 1:
        ids = " and ".join(found.id for found in ours)
        raise RefusalError(f"Both {ids} would be the group {declared.name}; delete the one that is not to be")
    if ours:
        return ours[0]
    if declared.adopt:
        raise RefusalError(f"The group {declared.name} is to adopt {declared.adopt}, and the project has no such group")
    for found in candidates:
        if found.name == declared.name:
            raise RefusalError(
                f"A group named {found.name} exists and is not ours. "
                f"Choose another name, or take it over with `adopt: {found.id}`"
            )
    return None


def _description(wanted: Wanted, name: str, found: FoundGroup) -> str:
    cluster = (wanted.cluster and wanted.cluster.id) or (found.mark.cluster if found.mark else "")
    mark = Mark(wanted.owner, name, cluster=cluster)
    return found.description if found.mark == mark else mark.put_in(found.description)


def _plan_creation(plan: Plan, wanted: Wanted, declared: Group) -> FoundGroup:
    """The minimum comes later. A group that is marked as new is thus empty, and resuming it costs nothing."""
    mark = Mark(wanted.owner, declared.name, new=True, cluster=wanted.cluster.id if wanted.cluster else "")
    body = {
        "scaling_group_name": declared.name,
        "description": mark.put_in(""),
        "scaling_configuration_id": declared.configuration or plan.configurations[declared.name],
        "min_instance_number": 0,
        "max_instance_number": declared.maximum,
        "vpc_id": declared.vpc,
        "networks": [{"id": declared.subnet}],
        **({"available_zones": declared.zones} if declared.zones else {}),
        **POLICY,
    }
    new_id = future_id("group", declared.name)
    plan.steps.append(CreateGroup(f"create group {declared.name}", new_id, body, after=body))
    at_birth = {"scaling_group_status": "PAUSED", "is_scaling": False, "current_instance_number": 0}
    return FoundGroup.of({**body, **at_birth, "desire_instance_number": 0, "scaling_group_id": new_id})


def _plan_group(plan: Plan, wanted: Wanted, declared: Group, found: FoundGroup) -> None:
    _plan_network(plan, declared, found)
    if found.status == "PAUSED" and found.mark and found.mark.new:
        plan.steps.append(ResumeGroup(f"resume group {found.name}", found.id))
    elif found.status != "INSERVICE":
        plan.warnings.append(f"The group {found.name} is {found.status}, and is left so. It launches no server for now")

    minimum = min(declared.minimum, found.minimum) if wanted.preparing else declared.minimum
    fields = {
        "description": _description(wanted, declared.name, found),
        "scaling_configuration_id": declared.configuration or plan.configurations[declared.name],
        **_limits(found, minimum, declared.maximum),
        **POLICY,
    }
    _leave_out_address_policy(plan, wanted, found, fields)
    is_marked = found.mark and found.mark.is_of(wanted.owner, declared.name)
    _plan_update(plan, found, fields, "update" if is_marked else "adopt")
    if fields["max_instance_number"] != declared.maximum:
        plan.warnings.append(
            f"The group {found.name} has or awaits {fields['max_instance_number']} servers, so that is its maximum "
            f"for now. Later runs lower it to {declared.maximum} as servers leave"
        )


def _leave_out_address_policy(plan: Plan, wanted: Wanted, found: FoundGroup, fields: Json) -> None:
    """The service may refuse to change it. It is tried only with other changes, or no run would ever be without one."""
    due = _differing(found, fields).keys()
    if "delete_publicip" in due and (len(due) == 1 or found.id in wanted.fixed_address_policy):
        del fields["delete_publicip"]
        plan.warnings.append(
            f"The group {found.name} keeps the public addresses of the servers that it deletes, and they are billed. "
            "If its servers get any, have it release them in the console, or declare a group of another name"
        )


def _limits(found: FoundGroup, minimum: int, maximum: int) -> dict[str, int]:
    """Under a maximum below its size, the group would delete servers whatever runs on them."""
    size = max(found.desired, min(found.members, found.maximum))
    return {
        "min_instance_number": minimum,
        "max_instance_number": max(maximum, size),
        "desire_instance_number": max(minimum, found.desired),
    }


def _plan_network(plan: Plan, declared: Group, found: FoundGroup) -> None:
    if declared.vpc != found.vpc:
        raise RefusalError(
            f"The group {found.name} is in the VPC {found.vpc}, and no group can move. Declare one of another name"
        )
    fields: Json = {"networks": [{"id": declared.subnet}]} if declared.subnet != found.subnet else {}
    if declared.zones and set(declared.zones) != set(found.zones):
        fields["available_zones"] = declared.zones
    if fields and (found.status == "INSERVICE" or found.scaling or found.members):
        raise RefusalError(
            f"The group {found.name} has the subnet {found.subnet} and the zones {', '.join(found.zones)}, which can "
            "change only while it is empty and paused. Pause it for the run, or declare a group of another name"
        )
    _plan_update(plan, found, fields, "move")


def _plan_departure(plan: Plan, wanted: Wanted, found: FoundGroup, name: str) -> None:
    launching = found.status == "INSERVICE" or found.scaling
    count = found.members or (found.desired if launching else 0)
    servers = f"{count} server{'s' * (count != 1)}"
    if wanted.preparing:
        if count:
            raise RefusalError(
                f"The group {found.name} is no longer declared, but {'has' if found.members else 'awaits'} {servers}, "
                "which nothing would then remove. Declare it with a minimum and a maximum of 0 until it is empty, "
                f"or give another pool `adopt: {found.id}`"
            )
    elif found.members:
        _plan_update(plan, found, {"description": _description(wanted, name, found), **_limits(found, 0, 0)}, "close")
        plan.warnings.append(
            f"The group {found.name} ({found.id}) is kept, since it has {servers}, still billed. Once their jobs have "
            "ended, remove and delete them on the group's page in the console, and run again"
        )
    else:
        plan.steps.append(DeleteGroup(f"delete group {found.name}", found.id, before=_fields(found)))


def _plan_update(plan: Plan, found: FoundGroup, fields: Json, verb: str) -> None:
    now = _fields(found)
    if body := _differing(found, fields):
        summary = f"{verb} group {found.name}: {', '.join(body)}"
        plan.steps.append(UpdateGroup(summary, found.id, body, {key: now[key] for key in body}, body))


def _differing(found: FoundGroup, fields: Json) -> Json:
    now = _fields(found)
    return {key: value for key, value in fields.items() if value != now[key]}


def _fields(found: FoundGroup) -> Json:
    return {
        "description": found.description,
        "scaling_configuration_id": found.configuration,
        "min_instance_number": found.minimum,
        "max_instance_number": found.maximum,
        "desire_instance_number": found.desired,
        "networks": [{"id": found.subnet}],
        "available_zones": found.zones,
        **found.policy,
    }
