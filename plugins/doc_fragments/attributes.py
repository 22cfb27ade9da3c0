from __future__ import annotations


class ModuleDocFragment:
    # For modules that change something.
    DOCUMENTATION = r"""
options: {}
attributes:
  check_mode:
    description: Says what would change, and writes nothing.
    support: full
  diff_mode:
    description: Shows what changes, with secrets left out.
    support: full
notes:
  - Prints a line for each thing that it changed, or in check mode would change, also if it then fails.
    It returns these lines as the list C(changes).
"""

    READ_ONLY = r"""
options: {}
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Has no changes to show.
    support: N/A
    details: The module only reads.
"""
