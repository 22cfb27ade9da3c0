from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  site:
    description: The host's declared servers and settings, from P(mlfleet.ops.tfs_site#filter).
    type: str
    required: true
notes:
  - This is a step of the role C(mlfleet.ops.tfs_logging). Use the role instead of calling it directly.
"""
