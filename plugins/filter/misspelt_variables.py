# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: misspelt_variables
short_description: Find variables that nearly have the name of one of a role's
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Ansible ignores a misspelt variable, and the default that then applies may mean "remove them all".
positional: role
options:
  _input:
    description: The names of a host's variables.
    type: list
    elements: str
    required: true
  role:
    description: The name of a role of this collection.
    type: str
    required: true
"""

EXAMPLES = r"""
faults: "{{ query('ansible.builtin.varnames', '.') | mlfleet.ops.misspelt_variables('scaler') }}"
"""

RETURN = r"""
_value:
  description: One sentence for each, with the nearest right name.
  type: list
  elements: str
"""

import difflib
from collections.abc import Callable, Iterable
from pathlib import Path

import yaml

_ROLES = Path(__file__).resolve().parents[2] / "roles"


def misspelt_variables(names: Iterable[str], role: str) -> list[str]:
    specs = yaml.safe_load((_ROLES / role / "meta" / "argument_specs.yml").read_text())["argument_specs"]
    known = {name for spec in specs.values() for name in spec["options"]}
    faults = []
    for name in sorted(set(names) - known):
        # Compared without the prefix that they share, which would make any two look alike.
        if name.startswith(f"{role}_"):
            nearest = difflib.get_close_matches(name[len(role) :], [item[len(role) :] for item in known], 1, 0.8)
            faults += [f"{name} is not a variable of this role; did you mean {role}{end}?" for end in nearest]
    return faults


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"misspelt_variables": misspelt_variables}
