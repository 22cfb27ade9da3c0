"""ARM's JSON documents, and the patches that are applied to them. A field that a patch leaves out is kept."""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

Json = dict[str, Any]
Keys = tuple[str, ...]

VARIABLES = ("properties", "environmentVariables")
RESOURCES = ("properties", "containerResourceRequirements")
OWNER_TAG = {"managed-by": "mlfleet.ops"}
SITE_TAG = "mlfleet-site"
WORKER_VARIABLES = {"azureml": "WORKER_COUNT", "promptflow": "PROMPTFLOW_WORKER_NUM"}
# Azure sets these variables from the properties.
DERIVED_VARIABLES = {"model": ["AZUREML_MODEL_DIR"], "codeConfiguration": ["AML_APP_ROOT", "AZUREML_ENTRY_SCRIPT"]}
FAILED = ("Failed", "Canceled")
FINAL_STATES = ("Succeeded", *FAILED)

_EGRESS = ("properties", "egressPublicNetworkAccess")
_SCALE_TYPE = ("properties", "scaleSettings", "scaleType")
_REPLACED_WHOLE = ("traffic", "mirrorTraffic")
_DURATIONS = ("requestTimeout", "maxQueueWait", "initialDelay", "period", "timeout", "pollingInterval")
_CASE_SENSITIVE = {"tags", "environmentVariables", "description", "scoringScript", "modelMountPath"}
_READ_ONLY: dict[Keys, Keys] = {
    (): ("id", "name", "type", "systemData"),
    ("identity",): ("principalId", "tenantId"),
    ("properties",): ("provisioningState", "scoringUri", "swaggerUri"),
    ("properties", "properties"): ("AzureAsyncOperationUri",),
}


def at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def nest(keys: Keys, value: Any) -> Json:
    return {keys[0]: nest(keys[1:], value) if keys[1:] else value}


def compact(document: Json) -> Json:
    """Without the keys that have no value."""
    return {key: value for key, value in document.items() if value is not None}


def combine(base: Json, overrides: Json, whole: Keys = _REPLACED_WHOLE) -> Json:
    combined = dict(base)
    for key, value in overrides.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict) and key not in whole
        combined[key] = combine(base[key], value, whole) if both else value
    return combined


def patched(live: Json | None, patch: Json) -> Json:
    """The body of a PUT. It keeps unknown fields, and drops those that the patch sets to None."""
    body = copy.deepcopy(combine(live or {}, patch))
    read_only = [(*parent, name) for parent, names in _READ_ONLY.items() for name in names]
    for keys in (*read_only, *(keys for keys, value in leaves(patch) if value is None)):
        (at(body, *keys[:-1]) or {}).pop(keys[-1], None)
    for identity in (at(body, "identity", "userAssignedIdentities") or {}).values():
        identity.clear()  # its principal and client are read-only too
    return body


def without_default_egress(body: Json, patch: Json) -> Json:
    """Azure reads back `Enabled`, but a workspace with a managed network may refuse a PUT that has it."""
    if at(patch, *_EGRESS) or str(at(body, *_EGRESS)).lower() != "enabled":
        return body
    return {**body, "properties": {key: value for key, value in body["properties"].items() if key != _EGRESS[1]}}


def leaves(document: Json, parent_keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, value in document.items():
        if isinstance(value, dict) and key not in _REPLACED_WHOLE:
            yield from leaves(value, (*parent_keys, key))
        else:
            yield (*parent_keys, key), value


def differences(live: Json | None, patch: Json) -> dict[Keys, Any]:
    """The values of the patch that Azure does not have yet."""
    if str(at(patch, *_SCALE_TYPE) or at(live, *_SCALE_TYPE)).lower() == "targetutilization":
        patch = {key: value for key, value in patch.items() if key != "sku"}  # such a deployment has none
    return {keys: value for keys, value in leaves(patch) if not _same(keys, at(live, *keys), value)}


def diff_text(document: Json | None, paths: list[Keys], changed: bool = False) -> str:
    """A variable may hold a secret, so only the worker count's value is shown."""
    lines = []
    for keys in paths:
        if (value := at(document, *keys)) is not None:
            if keys[:2] == VARIABLES and keys[-1] not in WORKER_VARIABLES.values():
                value = "(new value hidden)" if changed else "(hidden)"
            lines.append(f"{label(keys)}: {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(lines)


def label(keys: Keys) -> str:
    return ".".join(keys).removeprefix("properties.")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def state_of(document: Json | None) -> str:
    return str(at(document, "properties", "provisioningState") or "")


def is_managed(document: Json) -> bool:
    """The role made or adopted it, for whichever site."""
    return OWNER_TAG.items() <= (document.get("tags") or {}).items()


def site_of(document: Json | None) -> str:
    return str(at(document, "tags", SITE_TAG) or "")


def is_ours(document: Json, site: str) -> bool:
    """What names no site is every site's. A run that names none does not tell sites apart."""
    return is_managed(document) and (not site or site_of(document) in ("", site))


def owner_tags(site: str) -> dict[str, str]:
    return {**OWNER_TAG, SITE_TAG: site} if site else dict(OWNER_TAG)


def shares(traffic: dict[str, int] | None) -> dict[str, int]:
    return {name.lower(): share for name, share in (traffic or {}).items() if share}


def traffic_of(endpoint: Json | None, key: str = "traffic") -> dict[str, int]:
    return shares(at(endpoint, "properties", key))


def duration(milliseconds: int) -> str:
    import isodate

    return str(isodate.duration_isoformat(timedelta(milliseconds=milliseconds)))


def milliseconds(text: str | None) -> int:
    import isodate

    return round(isodate.parse_duration(text).total_seconds() * 1000) if text else 0


def quantity(text: str) -> Decimal:
    """Of Kubernetes, such as `300m` or `2Gi`. It raises a ValueError for other text."""
    from kubernetes.utils import parse_quantity

    return Decimal(parse_quantity(text))


def _same(keys: Keys, live: Any, wanted: Any) -> bool:
    if _CASE_SENSITIVE.intersection(keys) or keys[:2] == ("properties", "properties"):
        return bool(live == wanted)
    if keys[-1] in _REPLACED_WHOLE:
        return shares(live) == shares(wanted)
    if not (isinstance(live, str) and isinstance(wanted, str)):
        return bool(live == wanted)
    if keys[-1] in _DURATIONS:
        return milliseconds(live) == milliseconds(wanted)
    if keys[:2] == RESOURCES and live != wanted:
        # Azure keeps three decimals of a core and of a GiB, so `200Mi` is read back as `0.195Gi`.
        return abs(quantity(live) - quantity(wanted)) * 1000 < (2**30 if keys[-1] == "memory" else 1)
    return live.lower() == wanted.lower() or _resolves_to(wanted.lower(), live.lower())


def _resolves_to(reference: str, asset_id: str) -> bool:
    """Azure replaces a registry's label, or the short name of a curated environment, with the ID of a version."""
    if found := re.fullmatch(r"(azureml://registries/.+)/labels/[^/]+", reference):
        return asset_id.startswith(f"{found[1]}/versions/")
    if found := re.fullmatch(r"azureml:(azureml-[^:@]+)(?::(.+)|@.+)?", reference):
        container, _separator, version = asset_id.rpartition("/versions/")
        return container.endswith(f"/environments/{found[1]}") and found[2] in (None, version)
    return False
