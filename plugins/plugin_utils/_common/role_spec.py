"""Holds a host's variables against a role's argument spec."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._common.errors import RefusalError
from ...module_utils._common.network import check_plain_url

_ROLES = Path(__file__).resolve().parents[3] / "roles"
_ALIKE = 0.7  # "sample" is this like "sampling", and "build_command" is not this like "build"


@dataclass(frozen=True)
class HostVariables:
    values: Mapping[str, Any]  # of the role's argument spec, converted to their types
    variable: Callable[[str], Any]  # any other, such as those of the role's vars/main.yml
    playbook_dir: Path


def options(role: str, entry_point: str | None = None) -> dict[str, Any]:
    """Of every entry point, unless one is named."""
    specs = yaml.safe_load((_ROLES / role / "meta/argument_specs.yml").read_text())["argument_specs"]
    chosen = [specs[entry_point]] if entry_point else specs.values()
    return {name: option for spec in chosen for name, option in spec["options"].items()}


def check_names(role: str, names: Collection[str]) -> list[str]:
    """Ansible ignores a misspelt variable, and the default that then applies may mean "remove them all".

    Returns a warning for each name that has the role's prefix, but is like none of its variables.
    """
    known = sorted(options(role))
    faults, warnings = [], []
    for name in sorted(set(names).difference(known)):
        if name.startswith(f"{role}_"):
            # Compared without the prefix that they share, which would make any two look alike.
            likeness, nearest = max((_likeness(name[len(role) :], right[len(role) :]), right) for right in known)
            if likeness >= _ALIKE:
                faults.append(f"{name} is not a variable of this role; did you mean {nearest}?")
            else:
                warnings.append(f"{name} is not a variable of the role {role}; the nearest is {nearest}")
        else:
            slips = [right for right in known if _has_slip_in_prefix(name, role, right[len(role) :])]
            faults += [f"{name} is not a variable of this role; did you mean {right}?" for right in slips]
    if faults:
        raise RefusalError("\n".join(faults))
    return warnings


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()


def _has_slip_in_prefix(name: str, role: str, ending: str) -> bool:
    prefix = name.removesuffix(ending)
    return prefix != name and abs(len(prefix) - len(role)) <= 1 and _likeness(prefix, role) >= 0.9


def conform(spec: Mapping[str, Any], values: Mapping[str, Any], subject: str = "") -> dict[str, Any]:
    """The values as a module would get them: converted to their types, and with defaults."""
    result = ArgumentSpecValidator(spec).validate(values, validate_role_argument_spec=True)
    if faults := result.error_messages:
        raise RefusalError("\n".join(f"{subject}: {fault}" if subject else fault for fault in faults))
    conformed: dict[str, Any] = result.validated_parameters
    return conformed


def check_connection(values: Mapping[str, Any], name: str, spec: Mapping[str, Any]) -> None:
    """For a variable that tells how to reach an optional service, such as Grafana."""
    if given := {key: value for key, value in values[name].items() if value is not None}:
        check_plain_url(f"{name}.url", conform(spec, given, name)["url"])
