from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  site:
    description: Set by the action plugin. The host's settings as one JSON text, which may hold secrets.
    type: str
    required: true
notes:
  - This is a step of the role C(mlfleet.ops.tfs_logging). Use the role instead of calling it directly.
"""
