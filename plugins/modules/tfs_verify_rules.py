#!/usr/bin/python
# Copyright: mlfleet.ops contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: tfs_verify_rules
short_description: Check that each sampling rule matches a model on some host
version_added: 0.1.0
author: mlfleet.ops contributors (!UNKNOWN)
description:
  - Runs on the controller, as a step of the role C(mlfleet.ops.tfs_logging). It passes if a host was not verified.
extends_documentation_fragment: [mlfleet.ops.attributes.read_only]
options:
  results:
    description: The name of the variable in which each host has registered M(mlfleet.ops.tfs_verify).
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Check the rules
  mlfleet.ops.tfs_verify_rules:
    results: verified
"""

RETURN = r"""
"""
