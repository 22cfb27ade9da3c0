"""What the service refuses, and what it adds to the resources that it accepts."""

from __future__ import annotations

import math
import re

import isodate

from .account import SIZES, Json, invalid

_PROBE = {"failureThreshold": 30, "initialDelay": "PT10S", "period": "PT10S", "successThreshold": 1, "timeout": "PT2S"}


def check_name(name: str) -> None:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]{1,30}[a-zA-Z0-9]", name) or "--" in name:
        raise invalid("Name", f"{name} is not a valid name.")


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


def check_deployment(deployment: Json, assets: set[str], quota_cores: int) -> None:
    properties = deployment["properties"]
    variables, settings = properties["environmentVariables"], properties["requestSettings"]
    if not all(isinstance(value, str) for value in (*variables.values(), *deployment["tags"].values())):
        raise invalid("EnvironmentVariables", "The JSON value could not be converted to System.String.")
    code = properties.get("codeConfiguration") or {}
    for asset in (properties.get("model"), properties.get("environmentId"), code.get("codeId")):
        if asset and asset not in assets and not asset.startswith("azureml://registries/"):
            raise invalid("Assets", f"{asset} was not found.")
    managed = properties["endpointComputeType"] == "Managed"
    longest = 180 if managed and "PRT_CONFIG_OVERRIDE" not in variables else 300
    if isodate.parse_duration(settings["requestTimeout"]).total_seconds() > longest:
        raise invalid("RequestTimeout", f"The timeout must be at most {longest} seconds.")
    if managed:
        cores = {name.lower(): size[0] for name, size in SIZES.items()}.get(properties["instanceType"].lower())
        if cores is None:
            raise invalid("VmSize", f"{properties['instanceType']} is not supported for online endpoints.")
        count = deployment["sku"]["capacity"]
        needed = cores * (count if "A100" in properties["instanceType"] else math.ceil(count * 6 / 5))
        if needed > quota_cores:
            problem = f"Not enough quota available. Current usage/limit: 0/{quota_cores}. Additional needed: {needed}"
            raise invalid("VmSize", problem)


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
        "scaleSettings": {"scaleType": "Default"},
        **({"egressPublicNetworkAccess": "Enabled"} if managed else {"instanceType": "defaultinstancetype"}),
        **sent,
        "requestSettings": settings,
        "environmentVariables": variables | sent.get("environmentVariables", {}),
        "livenessProbe": _PROBE | sent.get("livenessProbe", {}),
        "readinessProbe": _PROBE | sent.get("readinessProbe", {}),
    }
    if "environmentId" in sent:
        properties["environmentId"] = sent["environmentId"].replace("/labels/latest", "/versions/7")
    if managed:
        properties["egressPublicNetworkAccess"] = properties["egressPublicNetworkAccess"].capitalize()
    sku = {"name": "Default", "tier": "Standard", "capacity": body.get("sku", {}).get("capacity", 1)}
    return {
        **body,
        "kind": sent["endpointComputeType"],
        "tags": body.get("tags", {}),
        "sku": sku,
        "properties": properties,
    }
