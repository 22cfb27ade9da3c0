"""Changes that Azure forbids. They are refused in the plan, so that a run does not stop halfway."""

from __future__ import annotations

from .._common.errors import RefusalError
from .declared import Deployment
from .documents import Json, at, differences, patched

_NEW_ENDPOINT = "Add an endpoint with a new name, move the callers to it, then set state: absent on the old endpoint."
_NEW_DEPLOYMENT = (
    "Add a deployment with a new name, move the traffic to it, then set state: absent on the old deployment."
)
_FIXED = {"instanceType": "instance_type", "egressPublicNetworkAccess": "egress_public_network_access"}


def check_endpoint(name: str, live: Json | None, patch: Json, identity: Json | None) -> None:
    """`identity` is None unless it is declared."""
    changed = differences(live, patch)
    if live and ("properties", "compute") in changed:
        raise RefusalError(f"Azure cannot change the compute of the endpoint {name}. {_NEW_ENDPOINT}")
    if live and identity and _identity_key(identity) != _identity_key(live.get("identity") or {}):
        raise RefusalError(f"Azure cannot change the identity of the endpoint {name}. {_NEW_ENDPOINT}")
    if changed.get(("properties", "authMode")) == "AADToken" and at(patched(live, patch), "properties", "compute"):
        raise RefusalError(f"{name}: A Kubernetes endpoint cannot have auth_mode aad_token. Use key or aml_token.")
    _check_properties(name, live, patch)


def check_deployment(subject: str, declared: Deployment, kind: str, live: Json | None, patch: Json) -> None:
    if live is None and not (declared.model or declared.environment):
        raise RefusalError(
            f"The deployment {subject} does not exist. Check its name. To create it, set its model or environment, "
            "in the inventory or in its file."
        )
    if kind == "kubernetes" and len(subject) - 1 > 62:
        raise RefusalError(
            f"{subject}: On Kubernetes, the names of the endpoint and the deployment may have 62 characters in total. "
            "Shorten one."
        )
    changed = differences(live, patch)
    for field, key in _FIXED.items():
        if (value := at(live, "properties", field)) and ("properties", field) in changed:
            raise RefusalError(
                f"Azure cannot change the {key} of {subject} from {value} to {getattr(declared, key)}. "
                f"{_NEW_DEPLOYMENT}"
            )
    _check_properties(subject, live, patch)


def _check_properties(subject: str, live: Json | None, patch: Json) -> None:
    for keys, value in differences(live, patch).items():
        if keys[:2] == ("properties", "properties") and at(live, *keys) is not None:
            raise RefusalError(
                f"Azure cannot {'remove' if value is None else 'change'} properties.{keys[-1]} of {subject}. "
                "Take the key out of your settings. For a value that changes, use `tags`."
            )


def _identity_key(identity: Json) -> tuple[str, set[str]]:
    return str(identity.get("type")).lower(), {name.lower() for name in identity.get("userAssignedIdentities") or {}}
