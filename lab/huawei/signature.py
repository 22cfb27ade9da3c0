"""The API gateway's check of a request's SDK-HMAC-SHA256 signature."""

from __future__ import annotations

import hashlib
import hmac
import re
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from lab.web import Request

_ALLOWED_SKEW_SECONDS = 15 * 60


class BadSignatureError(Exception):
    pass


class ExpiredSignatureError(BadSignatureError):
    pass


def verify(request: Request, secret_keys: Mapping[str, str], now: float) -> None:
    match = re.fullmatch(
        r"SDK-HMAC-SHA256 Access=(\S+), SignedHeaders=(\S+), Signature=(\w+)", request.headers.get("authorization", "")
    )
    if not match or "x-sdk-date" not in match[2].split(";"):
        raise BadSignatureError("the request is not signed")
    access_key, signed_names, signature = match.groups()
    if access_key not in secret_keys:
        raise BadSignatureError(f"ak {access_key} not exist")

    date = request.headers["x-sdk-date"]
    if abs(datetime.strptime(date, "%Y%m%dT%H%M%S%z").timestamp() - now) > _ALLOWED_SKEW_SECONDS:
        raise ExpiredSignatureError("the signature has expired")
    to_sign = "\n".join(("SDK-HMAC-SHA256", date, _sha256(_canonical(request, signed_names).encode())))
    expected = hmac.new(secret_keys[access_key].encode(), to_sign.encode(), hashlib.sha256).hexdigest()
    if not hmac.compare_digest(signature, expected):
        raise BadSignatureError("the signature does not match")


def _canonical(request: Request, signed_names: str) -> str:
    url = urlsplit(request.target)
    path = quote(unquote(url.path)).rstrip("/") + "/"
    parameters = sorted(parse_qsl(url.query, keep_blank_values=True))
    query = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in parameters)
    headers = "".join(f"{name}:{request.headers.get(name, '').strip()}\n" for name in signed_names.split(";"))
    return "\n".join((request.method, path, query, headers, signed_names, _sha256(request.body)))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
