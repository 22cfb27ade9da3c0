# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: scaler_config_text
short_description: Validate the scaler's settings, and return the text of scalerConfig.yaml
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Validates with the daemon's own schema, and names the key of each fault. No message holds a secret.
options:
  _input:
    description: The keys of a scalerConfig.yaml, or the text of such a file. Text is returned unchanged.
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

from collections.abc import Callable

from ..plugin_utils._common.filters import refusing_as_a_filter
from ..plugin_utils._scaler.config import config_text


def scaler_config_text(config: object) -> str:
    with refusing_as_a_filter():
        return config_text(config)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"scaler_config_text": scaler_config_text}
