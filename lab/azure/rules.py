"""What the service refuses, and what it adds to the resources that it accepts."""

from __future__ import annotations

import math
import re

import isodate

from .account import SIZES, Json, ServiceError, invalid

_PROBE = {"failureThreshold": 30, "initialDelay": "PT10S", "period": "PT10S", "successThreshold": 1, "timeout": "PT2S"}
_OWN_PROPERTIES = {"AzureAsyncOperationUri", "azureml.onlineendpointid"}
_AUTOSCALED = {
    "scaleType": "TargetUtilization",
    "pollingInterval": "PT1S",
    "targetUtilizationPercentage": 70,
    "minInstances": 1,
    "maxInstances": 1,
}


def check_name(name: str) -> None:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]{1,30}[a-zA-Z0-9]", name) or "--" in name:
        raise invalid("Name", f"{name} is not a valid name.")


def check_tags(resource: Json) -> None:
    tags = resource.get("tags") or {}
    if not all(isinstance(value, str) for value in tags.values()):
        raise invalid("Tags", "The JSON value could not be converted to System.String.")
    if len(tags) > 50 or any(len(value) > 256 or re.search(r"[<>%&\\?/]", name) for name, value in tags.items()):
        raise ServiceError(400, "InvalidTag", "Give up to 50 tags, with plain names and up to 256 characters each.")


def check_properties(old: Json | None, new: Json) -> None:
    """They can be added, but not altered or removed."""
    before, after = ((one["properties"].get("properties") or {}) for one in (old or {"properties": {}}, new))
    if changed := [name for name in before.keys() - _OWN_PROPERTIES if after.get(name) != before[name]]:
        raise invalid("Properties", f"These properties cannot be altered or removed: {sorted(changed)}")


def check_auth_mode(properties: Json) -> None:
    if properties.get("compute") and properties["authMode"] == "AADToken":
        raise invalid("AuthMode", "AADToken is not supported for Kubernetes online endpoints.")


def check_egress(old: Json | None, sent: Json, managed_network: bool) -> None:
    wanted = sent["properties"].get("egressPublicNetworkAccess")
    if managed_network and wanted:
        raise invalid("EgressPublicNetworkAccess", "It cannot be set in a workspace that has a managed network.")
    if old and old["properties"]["egressPublicNetworkAccess"].lower() != (wanted or "Enabled").lower():
        raise invalid("EgressPublicNetworkAccess", "It cannot be changed after the deployment is created.")


def check_traffic(properties: Json, deployments: set[str]) -> None:
    traffic, mirror = properties["traffic"], properties["mirrorTraffic"]
    if unknown := {*traffic, *mirror} - deployments:
        raise invalid("DeploymentWeights", f"Deployments given weight do not exist: {sorted(unknown)}")
    if sum(traffic.values()) not in (0, 100):
        raise invalid("DeploymentWeights", "Weights must sum to 0 or 100.")
    if mirror and (len(mirror) > 1 or properties.get("compute") or sum(mirror.values()) > 50):
        raise invalid("MirrorTraffic", "Only a managed endpoint mirrors, to one deployment, and at most 50%.")
    if any(traffic.get(name) for name in mirror):
        raise invalid("MirrorTraffic", "A deployment cannot have both live and mirrored traffic.")


def check_deployment(deployment: Json, assets: set[str]) -> None:
    properties = deployment["properties"]
    variables, settings = properties["environmentVariables"], properties["requestSettings"]
    if not all(isinstance(value, str) for value in variables.values()):
        raise invalid("EnvironmentVariables", "The JSON value could not be converted to System.String.")
    code = properties.get("codeConfiguration") or {}
    for asset in (properties.get("model"), properties.get("environmentId"), code.get("codeId")):
        if asset and asset not in assets and not asset.startswith("azureml://registries/"):
            raise invalid("Assets", f"{asset} was not found.")
    managed = properties["endpointComputeType"] == "Managed"
    longest = 180 if managed and "PRT_CONFIG_OVERRIDE" not in variables else 300
    if isodate.parse_duration(settings["requestTimeout"]).total_seconds() > longest:
        raise invalid("RequestTimeout", f"The timeout must be at most {longest} seconds.")
    if managed and size_of(deployment) is None:
        raise invalid("VmSize", f"{properties['instanceType']} is not supported for online endpoints.")


def check_quota(deployment: Json, old: Json | None, others: list[Json], limit: int) -> None:
    """One limit for all deployments together. Azure has one for each family of sizes."""
    used, needed = sum(map(_reserved_cores, others)), _reserved_cores(deployment)
    if needed > (_reserved_cores(old) if old else 0) and used + needed > limit:
        problem = f"Not enough quota available. Current usage/limit: {used}/{limit}. Additional needed: {needed}"
        raise invalid("VmSize", problem)


def size_of(deployment: Json) -> tuple[int, int, int] | None:
    """Cores, GiB and GPUs. None on Kubernetes."""
    properties = deployment["properties"]
    sizes = {name.lower(): size for name, size in SIZES.items()}
    return sizes.get(properties["instanceType"].lower()) if properties["endpointComputeType"] == "Managed" else None


def _reserved_cores(deployment: Json) -> int:
    if not (size := size_of(deployment)):
        return 0
    count: int = deployment["sku"]["capacity"]
    return size[0] * (count if "A100" in deployment["properties"]["instanceType"] else math.ceil(count * 6 / 5))


def with_default_scaling(body: Json) -> Json:
    """Unless it is told otherwise, a Kubernetes deployment is autoscaled, from 1 instance to 1."""
    properties = body["properties"]
    if properties["endpointComputeType"] == "Managed" or properties.get("scaleSettings"):
        return body
    return {**body, "properties": {**properties, "scaleSettings": _AUTOSCALED}}


def complete_deployment(body: Json) -> Json:
    """A PUT replaces the deployment: what it leaves out goes back to its default."""
    sent = {key: value for key, value in body["properties"].items() if value is not None}
    managed = sent["endpointComputeType"] == "Managed"
    settings = {"maxConcurrentRequestsPerInstance": 1, "requestTimeout": "PT5S", "maxQueueWait": "PT0.5S"}
    settings |= sent.get("requestSettings", {}) | ({"maxQueueWait": "PT0S"} if managed else {})
    variables = {}
    if model := sent.get("model"):
        name, _versions, version = model.split("/")[-3:]
        variables["AZUREML_MODEL_DIR"] = f"/var/azureml-app/azureml-models/{name}/{version}"
    if code := sent.get("codeConfiguration"):
        variables |= {"AML_APP_ROOT": "/var/azureml-app/code", "AZUREML_ENTRY_SCRIPT": code["scoringScript"]}
    properties = {
        "appInsightsEnabled": False,
        "description": None,
        "modelMountPath": None,
        "scaleSettings": {"scaleType": "Default"},
        "egressPublicNetworkAccess": "Enabled",
        **({} if managed else {"instanceType": "defaultinstancetype"}),
        **sent,
        "requestSettings": settings,
        "environmentVariables": variables | sent.get("environmentVariables", {}),
        "livenessProbe": _PROBE | sent.get("livenessProbe", {}),
        "readinessProbe": _PROBE | sent.get("readinessProbe", {}),
    }
    if "environmentId" in sent:
        properties["environmentId"] = sent["environmentId"].replace("/labels/latest", "/versions/7")
    properties["egressPublicNetworkAccess"] = properties["egressPublicNetworkAccess"].capitalize()
    if not managed:
        properties["containerResourceRequirements"] = _resources(sent.get("containerResourceRequirements") or {})
    complete = {**body, "kind": "Managed" if managed else "K8S", "tags": body.get("tags", {}), "properties": properties}
    if properties["scaleSettings"]["scaleType"] == "TargetUtilization":
        properties["scaleSettings"] = _AUTOSCALED | properties["scaleSettings"]
        return {key: value for key, value in complete.items() if key != "sku"}
    return {
        **complete,
        "sku": {"name": "Default", "tier": "Standard", "capacity": body.get("sku", {}).get("capacity", 1)},
    }


def _resources(sent: Json) -> Json:
    """They are read back in cores and in GiB with three decimals, and a missing request is filled in."""
    from kubernetes.utils import parse_quantity  # slow to import, and most labs have no Kubernetes deployment

    def spelt(values: Json | None, defaults: Json) -> Json:
        try:
            given = {name: float(parse_quantity(value)) for name, value in (values or {}).items() if value is not None}
        except ValueError as error:
            raise invalid("ContainerResourceRequirements", str(error)) from None
        texts = {name: f"{value / 2**30:.3f}Gi" if name == "memory" else f"{value:g}" for name, value in given.items()}
        return {"cpu": None, "memory": None, "gpu": None, **defaults, **texts}

    return {
        "containerResourceRequests": spelt(sent.get("containerResourceRequests"), {"cpu": "0.1", "memory": "0.500Gi"}),
        "containerResourceLimits": spelt(sent.get("containerResourceLimits"), {}),
    }
