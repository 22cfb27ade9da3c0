"""What the tests of tfs_logging share."""

import yaml
from ansible_collections.mlfleet.ops.plugins.plugin_utils._tfs import inventory

from tests.playbooks import ROOT


def declared_site(**variables):
    """The modules' option `site`, from the role's defaults and these variables, named without their prefix."""
    defaults = yaml.safe_load((ROOT / "roles/tfs_logging/defaults/main.yml").read_text())
    return inventory.host_settings(
        {**{name.removeprefix("tfs_logging_"): value for name, value in defaults.items()}, **variables}
    )
