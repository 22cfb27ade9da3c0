"""What preflight says of a Slurm on which the scaler may not work."""

from __future__ import annotations

from .model import Config

NEWEST_TESTED = (26, 5)
_FIRST_WITH_DYNAMIC_TOPOLOGY = (25, 5)
_WITHOUT_UNITS = ("", "topology/none", "topology/default", "topology/flat", "topology/3d_torus")


def version_warning(config: Config) -> str | None:
    if config.version <= NEWEST_TESTED:
        return None
    return (
        f"Slurm {_spell(config.version)} is newer than {_spell(NEWEST_TESTED)}, the newest on which the scaler was "
        "tested; submit a few jobs, and compare `scaler demand` with what they need"
    )


def topology_obstacle(config: Config) -> str | None:
    if config.topology in _WITHOUT_UNITS or config.version >= _FIRST_WITH_DYNAMIC_TOPOLOGY:
        return None
    return (
        f"new nodes cannot join {config.topology} on Slurm {_spell(config.version)}, so jobs would not start on them; "
        f"remove TopologyPlugin from {config.path}, or upgrade to {_spell(_FIRST_WITH_DYNAMIC_TOPOLOGY)}"
    )


def _spell(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]:02}"
