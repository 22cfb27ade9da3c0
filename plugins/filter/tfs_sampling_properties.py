# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: tfs_sampling_properties
short_description: Give the text of TfsModel.properties
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - A rate is written C(1/10000), C(0.01%), C(0.0001) or C(off). In the file, N means one call in N+1.
options:
  _input:
    description: A C(default) rate, and under C(models) a rate for each experiment.
    type: dict
    required: true
"""

EXAMPLES = r"""
text: "{{ {'default': '1/100000', 'models': {'_A_': '0.01%'}} | mlfleet.ops.tfs_sampling_properties }}"
"""

RETURN = r"""
_value:
  description: The file's text.
  type: str
"""

from collections.abc import Callable

from ..plugin_utils._common.filters import refusing_as_a_filter
from ..plugin_utils._common.variables import plain
from ..plugin_utils._tfs import inventory


def tfs_sampling_properties(sampling: object) -> str:
    with refusing_as_a_filter():
        return inventory.rates(plain(sampling)).text


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"tfs_sampling_properties": tfs_sampling_properties}
