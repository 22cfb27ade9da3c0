"""What the huawei_as_* modules share."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from .._common.declared import parse
from .._common.errors import RefusalError
from .._common.network import check_plain_url
from .client import Access
from .converge import DEFAULT_TIMEOUT
from .service import AutoScaling

T = TypeVar("T")

CONNECTION = {
    "endpoint": {"type": "str", "required": True},
    "project": {"type": "str", "required": True},
    "access_key": {"type": "str", "required": True, "no_log": True},
    "secret_key": {"type": "str", "required": True, "no_log": True},
    "proxy_url": {"type": "str", "no_log": True},
    "ca_file": {"type": "path"},
    "timeout": {"type": "int", "default": DEFAULT_TIMEOUT},
}
STATE = {"state": {"type": "str", "choices": ["present", "absent"], "default": "present"}}


def check_connection(options: Mapping[str, Any]) -> Access:
    endpoint = options["endpoint"]
    check_plain_url("endpoint", endpoint if "://" in endpoint else f"https://{endpoint}")
    for name in ("access_key", "secret_key", "project"):
        if not (options[name].isascii() and options[name].isprintable()) or " " in options[name] or not options[name]:
            raise RefusalError(
                f"{name} is blank, or has a space or a character outside ASCII. Copy it again from the console."
            )
    return Access(
        options["access_key"],
        options["secret_key"],
        options["project"],
        options["proxy_url"] or None,
        options["ca_file"] or None,
    )


def connect(options: Mapping[str, Any]) -> AutoScaling:
    return AutoScaling(options["endpoint"].rstrip("/"), check_connection(options))


def declared(kind: type[T], options: Mapping[str, Any], subject: str) -> T:
    """Builds `kind` from the options for which it has a field."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return parse(kind, {name: options[name] for name in names if options.get(name) is not None}, subject)
