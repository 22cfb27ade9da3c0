"""Keeps logins out of URLs, and other people's logins out of requests."""

from __future__ import annotations

import os
import re

from .errors import RefusalError


def check_plain_url(setting: str, url: str) -> None:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/[^@\s]*)?", url):
        raise RefusalError(f"{setting} must start with http:// or https:// and a host, and hold no user or password")


def ignore_netrc() -> None:
    """Every HTTP client calls this. requests would put a login from ~/.netrc in the place of our token."""
    os.environ["NETRC"] = os.devnull
