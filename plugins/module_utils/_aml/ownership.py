"""What the role may change: what it created, and what it was told to adopt."""

from __future__ import annotations

from .._common.errors import RefusalError
from .declared import Endpoint
from .documents import OWNER_TAG, Json, combine, is_ours


def require_ours(endpoint: Endpoint, deployment: str | None, live: Json, verb: str) -> None:
    if not (is_ours(live) or endpoint.adopt):
        subject = f"{endpoint.name}/{deployment}" if deployment else endpoint.name
        raise RefusalError(
            f"{subject} was not created by this role, so the role will not {verb} it. To allow that, "
            "set adopt: true on the endpoint."
        )


def protect_owner_tag(subject: str, live: Json | None, patch: Json) -> None:
    if (live is None or is_ours(live)) and not is_ours(combine({"tags": OWNER_TAG}, patch)):
        raise RefusalError(f"{subject}: The role uses tags.managed-by to mark what it created. Rename your tag.")
