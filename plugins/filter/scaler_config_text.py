# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: scaler_config_text
short_description: Validate the scaler's settings, and give the text of scalerConfig.yaml
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Validates with the daemon's own schema, and names the key of each fault. No message holds a secret.
options:
  _input:
    description: The keys of a scalerConfig.yaml, or the text of one, which is then returned as it is.
    type: raw
    required: true
"""

EXAMPLES = r"""
config: "{{ scaler_config | mlfleet.ops.scaler_config_text }}"
"""

RETURN = r"""
_value:
  description: The file's text.
  type: str
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import yaml
from ansible.errors import AnsibleFilterError

from ..module_utils._host import MANAGED
from ..plugin_utils._filters import refusing_as_a_filter
from ..plugin_utils._variables import plain

_PROJECT_ID_DIGITS = 32


def scaler_config_text(config: object) -> str:
    with refusing_as_a_filter():
        from ...roles.scaler.files.daemon.src.slurm_scaler import config_file, errors

    if isinstance(config, Mapping):
        sections = plain(config)
        faults = list(_numbers_that_should_be_text(sections))
        text = f"# {MANAGED}\n" + yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)
    elif isinstance(config, str):
        faults, text = [], config
    else:
        raise AnsibleFilterError("The scaler's config must be a dictionary, or the text of a scalerConfig.yaml")
    try:
        config_file.parse(text.encode(errors="surrogateescape"))
    except errors.ConfigError as error:
        faults += error.faults
    if faults:
        raise AnsibleFilterError("The scaler's config is not valid: " + "; ".join(faults))
    return text


def _numbers_that_should_be_text(sections: dict[str, Any]) -> Iterator[str]:
    """YAML reads `0123` as 83, and by now the inventory's own spelling is lost."""
    user = sections.get("user")
    for key, value in user.items() if isinstance(user, dict) else ():
        intact = key == "proxy-port" or (key == "project" and len(str(value)) == _PROJECT_ID_DIGITS)
        if isinstance(value, (int, float)) and not intact:
            yield f"user.{key} was read as a number or a boolean, so put it in quotes"


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"scaler_config_text": scaler_config_text}
