"""The only import of the daemon's code. It is imported late, because it needs pydantic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ....roles.scaler.files.daemon.src.slurm_scaler.config import Settings

    DaemonSettings = Settings

from ...module_utils._common.errors import RefusalError


class InvalidConfigError(RefusalError):
    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(["The scaler's config is not valid:", *faults]))


def load_values(content: bytes) -> Any:
    """The daemon's own reader, whose keys tell `validate` their line numbers."""
    from ....roles.scaler.files.daemon.src.slurm_scaler._common import yaml_text

    try:
        return yaml_text.load_as_text(content)
    except yaml_text.SavedTextError as error:
        raise InvalidConfigError(error.faults) from None


def validate(values: object, other_faults: list[str]) -> Settings:
    from ....roles.scaler.files.daemon.src.slurm_scaler import config_file, errors

    try:
        settings = config_file.from_values(values)
    except errors.ConfigError as error:
        raise InvalidConfigError([*other_faults, *error.faults]) from None
    if other_faults:
        raise InvalidConfigError(other_faults)
    return settings
