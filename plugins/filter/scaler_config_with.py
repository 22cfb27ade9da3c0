# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: scaler_config_with
short_description: Put scaling groups' IDs into the scaler's config
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Fails if a key already has a value. In a file's text, values keep their spelling and comments are dropped.
positional: settings
options:
  _input:
    description: The keys of a scalerConfig.yaml, or the text of one.
    type: raw
    required: true
  settings:
    description: The values, by dotted key.
    type: dict
    required: true
"""

EXAMPLES = r"""
config: "{{ scaler_config | mlfleet.ops.scaler_config_with({'as.group': group.id}) | mlfleet.ops.scaler_config_text }}"
"""

RETURN = r"""
_value:
  description: The config, as a dictionary if the input was one, and otherwise as text.
  type: raw
"""

from collections.abc import Callable, Mapping

from ..plugin_utils._common.filters import refusing_as_a_filter
from ..plugin_utils._scaler.config import config_with


def scaler_config_with(config: object, settings: Mapping[str, str]) -> object:
    with refusing_as_a_filter():
        return config_with(config, settings)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"scaler_config_with": scaler_config_with}
