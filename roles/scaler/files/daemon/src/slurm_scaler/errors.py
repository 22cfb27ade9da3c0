from __future__ import annotations

from ._common.errors import RefusalError


class ScalerError(RefusalError):
    """An error whose message is all that the operator needs: it is shown without a traceback."""


class SlurmError(ScalerError):
    """A Slurm command failed, or printed something that cannot be trusted."""


class ConfigError(ScalerError):
    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults
