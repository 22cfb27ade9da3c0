"""What the role may change: what it created for this site, and what it was told to adopt."""

from __future__ import annotations

from .._common.errors import RefusalError
from . import traffic
from .documents import OWNER_TAG, Json, combine, is_managed, is_ours, owner_tags, site_of
from .snapshot import Snapshot


def require_ours(snapshot: Snapshot, deployment: str | None, live: Json, verb: str) -> None:
    endpoint = snapshot.declared
    if endpoint.adopt or is_ours(live, snapshot.site):
        return
    subject = f"{endpoint.name}/{deployment}" if deployment else endpoint.name
    refuse_another_sites(subject, live, snapshot.site, verb)
    raise RefusalError(
        f"{subject} was not created by this role, so the role will not {verb} it. To allow that, "
        "set adopt: true on the endpoint."
    )


def refuse_another_sites(subject: str, live: Json, site: str, verb: str) -> None:
    if is_managed(live) and not is_ours(live, site):
        raise RefusalError(
            f"{subject} belongs to the site {site_of(live)}, and this is {site}, so the role will not {verb} it. If "
            f"you renamed the inventory's folder or the host, set aml_endpoint_site: {site_of(live)}. To take it "
            "over, set adopt: true on the endpoint."
        )


def refuse_during_another_canary(snapshot: Snapshot) -> None:
    """Also with `adopt`, since only the site that began a canary knows how to judge it."""
    if other := traffic.other_site_with_a_canary(snapshot.live, snapshot.site):
        raise RefusalError(
            f"The site {other} runs a canary on {snapshot.declared.name}, and this is {snapshot.site}. Run again when "
            f"it has ended. If you renamed the inventory's folder or the host, set aml_endpoint_site: {other}."
        )


def adoption_tags(live: Json | None, site: str) -> dict[str, str]:
    """What is ours without naming a site is not written to for that alone."""
    return dict(OWNER_TAG) if live and is_ours(live, site) else owner_tags(site)


def protect_owner_tag(subject: str, live: Json | None, patch: Json) -> None:
    if (live is None or is_managed(live)) and not is_managed(combine({"tags": OWNER_TAG}, patch)):
        raise RefusalError(f"{subject}: The role uses tags.managed-by to mark what it created. Rename your tag.")
