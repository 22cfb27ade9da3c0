# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: tfs_binary_files
short_description: List a prebuilt TF Serving binary and its files, with checksums
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Reads the files on the controller. This is a step of the role C(mlfleet.ops.tfs_logging).
options:
  _input:
    description: The binary's C(path), and C(files) by their paths in the image. It may be empty.
    type: dict
    required: true
"""

EXAMPLES = r"""
files: "{{ tfs_logging_binary | mlfleet.ops.tfs_binary_files }}"
"""

RETURN = r"""
_value:
  description: For each file, its C(src), C(dest), C(sha256) and whether it is C(executable).
  type: list
  elements: dict
"""

from collections.abc import Callable
from typing import Any

from ..plugin_utils._common.filters import refusing_as_a_filter
from ..plugin_utils._common.variables import plain
from ..plugin_utils._tfs import inventory


def tfs_binary_files(binary: object) -> list[dict[str, Any]]:
    with refusing_as_a_filter():
        return inventory.binary_files(plain(binary))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"tfs_binary_files": tfs_binary_files}
