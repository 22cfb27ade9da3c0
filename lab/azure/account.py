"""The stand-in's one subscription, and the errors of its services."""

from __future__ import annotations

import json
from typing import Any

from lab.web import Response

Json = dict[str, Any]

TENANT = "7e4a4700-0000-4000-8000-000000000001"
CLIENT = "c11e4700-0000-4000-8000-000000000001"
SECRET = "lab-service-principal-secret"
SUBSCRIPTION = "5ab5c400-0000-4000-8000-000000000001"
RESOURCE_GROUP = "mlgroup"
NAME = "testml"
LOCATION = "lab1"
SCORING_AUDIENCE = "https://ml.azure.test"

_PROVIDER = "providers/Microsoft.MachineLearningServices"
GROUP = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}"
WORKSPACE = f"{GROUP}/{_PROVIDER}/workspaces/{NAME}"
ENDPOINTS = f"{WORKSPACE}/onlineEndpoints"
REGION = f"/subscriptions/{SUBSCRIPTION}/{_PROVIDER}/locations/{LOCATION}"

# Cores, GiB and GPUs.
SIZES = {
    "Standard_DS2_v2": (2, 7, 0),
    "Standard_DS3_v2": (4, 14, 0),
    "Standard_F2s_v2": (2, 4, 0),
    "Standard_E16s_v3": (16, 128, 0),
    "Standard_NC4as_T4_v3": (4, 28, 1),
    "Standard_NC24ads_A100_v4": (24, 220, 1),
}


class ServiceError(Exception):
    def __init__(self, status: int, code: str, message: str, details: list[Json] | None = None) -> None:
        super().__init__(message)
        self.response = Response.json({"error": {"code": code, "message": message, "details": details or []}}, status)


class MonitorError(ServiceError):
    """Azure Monitor does not put its code and message under `error`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.response = Response.json({"code": code, "message": message}, status)


def not_found(what: str) -> ServiceError:
    return ServiceError(404, "ResourceNotFound", f"The resource {what} was not found.")


def invalid(field: str, problem: str) -> ServiceError:
    """The service's own form: the cause is JSON, with doubled braces, in a detail's message."""
    inner = json.dumps({"errors": {field: [problem]}, "title": "One or more validation errors occurred."})
    detail = {"code": "InferencingClientCallFailed", "message": inner.replace("{", "{{").replace("}", "}}")}
    return ServiceError(400, "BadRequest", "The request is invalid.", [detail])
