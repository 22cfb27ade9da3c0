"""Checks the scaler's settings on the controller, with the daemon's own schema."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from ...module_utils._common.errors import RefusalError
from ...module_utils._common.files import MANAGED
from ...module_utils._common.yaml_text import as_text
from .._common.variables import plain

_PROJECT_ID_DIGITS = 32


def config_text(config: object) -> str:
    from ....roles.scaler.files.daemon.src.slurm_scaler import config_file, errors

    if isinstance(config, Mapping):
        sections = plain(config)
        faults = list(_numbers_that_should_be_text(sections))
        text = f"# {MANAGED}\n" + yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)
    elif isinstance(config, str):
        faults, text = [], config
    else:
        raise RefusalError("The scaler's config must be a dictionary, or the text of a scalerConfig.yaml")
    content = text.encode(errors="surrogateescape")  # the file's own bytes, if the lookup could not decode them
    try:
        config_file.parse(content)
    except errors.ConfigError as error:
        faults += error.faults
    if faults:
        raise RefusalError("The scaler's config is not valid: " + "; ".join(faults))
    # UTF-16 cannot travel as a module's argument.
    return as_text(content) if b"\0" in content else text


def _numbers_that_should_be_text(sections: dict[str, Any]) -> Iterator[str]:
    """YAML reads `0123` as 83, and by now the inventory's own spelling is lost."""
    user = sections.get("user")
    for key, value in user.items() if isinstance(user, dict) else ():
        intact = key == "proxy-port" or (key == "project" and len(str(value)) == _PROJECT_ID_DIGITS)
        if isinstance(value, (int, float)) and not intact:
            yield f"user.{key} was read as a number or a boolean, so put it in quotes"
