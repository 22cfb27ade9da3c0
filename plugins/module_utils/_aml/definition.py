"""Converts a deployment's definition to ARM's JSON with azure-ai-ml's schema. It changes nothing in Azure."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from . import scoring_script
from .assets import Assets, Found, Upload, refusing_sdk_errors
from .content import is_remote
from .declared import Deployment, as_text
from .documents import RESOURCES, Json, Keys, at, combine, differences, fingerprint, leaves, nest, patched, quantity

_CODE = ("properties", "codeConfiguration", "codeId")
_ENVIRONMENT = ("properties", "environmentId")
_COLLECTED_DATA = "azureml://datastores/workspaceblobstore/paths/modelDataCollector"


@dataclass(frozen=True)
class Definition:
    patch: Json = field(default_factory=dict)
    uploads: list[Upload] = field(default_factory=list)
    # The properties of an inline model and environment, in ARM's form.
    model: Json | None = None
    environment: Json | None = None
    warnings: list[str] = field(default_factory=list)


def read(assets: Assets, endpoint: str, deployment: Deployment, kind: str, live: Json | None) -> Definition:
    if not deployment.definition:
        return Definition()
    subject = f"{endpoint}/{deployment.name}"
    with refusing_sdk_errors(deployment.file or subject):
        entity = _load(endpoint, deployment, kind, live)
        resolved: dict[Keys, Found] = {}
        if entity.model:
            resolved["properties", "model"] = assets.model(entity.model, at(live, "properties", "model"))
        if entity.environment:
            resolved[_ENVIRONMENT] = assets.environment(entity.environment, at(live, *_ENVIRONMENT))
        if code := entity.code_configuration:
            resolved[_CODE] = assets.code(entity.base_path, code.code, code.scoring_script, at(live, *_CODE))
        for name, collection in (entity.data_collector.collections if entity.data_collector else {}).items():
            # The names under which `az ml` registers collected data.
            resolved["properties", "dataCollector", "collections", name, "dataId"] = assets.data(
                collection.data,
                f"{endpoint}-{deployment.name}-{name}",
                f"{_COLLECTED_DATA}/{endpoint}/{deployment.name}/{name}",
            )
            collection.data = None
        patch = _declared_part(entity._to_rest_object(location="").as_dict(), deployment)
    _check_quantities(subject, patch)
    if kind == "kubernetes" and live is None:
        # Azure's default is to autoscale from 1 instance to 1, whatever the instance count is.
        patch["properties"].setdefault("scaleSettings", {"scaleType": "Default"})
    for asset_keys, (asset_id, _entity) in resolved.items():
        patch = combine(patch, nest(asset_keys, asset_id))
    model, environment = entity.model, entity.environment
    return Definition(
        patch,
        [Upload(asset_keys, asset) for asset_keys, (_id, asset) in resolved.items() if asset is not None],
        {"modelType": model.type, "properties": model.properties or {}} if hasattr(model, "type") else None,
        {"image": environment.image, "inferenceConfig": environment.inference_config}
        if hasattr(environment, "image")
        else None,
        [f"{subject}: {warning}" for warning in _check_script(assets, entity, patch, live)],
    )


def _check_script(assets: Assets, entity: Any, patch: Json, live: Json | None) -> list[str]:
    code = entity.code_configuration
    script = Path(entity.base_path, code.code, code.scoring_script).resolve() if code else None
    if not (script and script.is_file()) or not any(keys[1:2] == _CODE[1:2] for keys in differences(live, patch)):
        return []  # it is registered, or runs already
    conda_file = getattr(entity.environment, "conda_file", None)
    if conda_file is None:
        conda_file = assets.properties_of(at(patched(live, patch), *_ENVIRONMENT)).get("condaFile")
    return scoring_script.check(script, str(conda_file))


def _check_quantities(subject: str, patch: Json) -> None:
    for keys, value in leaves(at(patch, *RESOURCES) or {}):
        try:
            quantity(value)
        except ValueError:
            raise RefusalError(
                f"{subject}: resources has {keys[-1]}: {value}. Give a Kubernetes quantity, such as 500m or 2Gi."
            ) from None


def _load(endpoint: str, deployment: Deployment, kind: str, live: Json | None) -> Any:
    import yaml
    from azure.ai.ml import load_online_deployment

    document = {**deployment.definition, "name": deployment.name, "endpoint_name": endpoint, "type": kind}
    if kind == "managed" and not document.setdefault("instance_type", at(live, "properties", "instanceType")):
        raise RefusalError(f"{endpoint}/{deployment.name} has no instance_type. Set one, such as Standard_DS3_v2.")
    for keys, value in leaves({"resources": deployment.resources}):
        if isinstance(value, (int, float)):  # the SDK takes only text, although `cpu: 2` is the usual way to write it
            document = combine(document, nest(keys, str(value)))
    # The SDK would try to name such a model by hashing its path as a local file.
    nameless = is_remote(at(deployment.model, "path")) and not deployment.model.keys() & {"name", "version"}
    if nameless:
        document["model"] = {**deployment.model, "name": fingerprint(deployment.model["path"]), "version": "1"}
    # Relative paths start at the file's folder.
    origin = deployment.file or str(Path.cwd() / "inventory")
    try:
        entity: Any = load_online_deployment(io.StringIO(yaml.safe_dump(document)), relative_origin=origin)
        for probe in filter(None, (entity.liveness_probe, entity.readiness_probe)):
            probe._to_rest_object()
    except (AttributeError, TypeError, OverflowError) as error:  # mistakes that the SDK's schema does not catch
        raise RefusalError(
            f"{endpoint}/{deployment.name}: azure-ai-ml cannot read the settings ({error}). "
            f"Compare these keys with Azure's YAML schema: {', '.join(deployment.definition)}."
        ) from None
    if nameless:
        entity.model._is_anonymous = True
    return entity


def _declared_part(body: Json, deployment: Deployment) -> Json:
    """Leaves out the SDK's defaults, which would overwrite settings that were made outside the role."""
    properties = body["properties"]
    if deployment.app_insights_enabled is None:
        properties.pop("appInsightsEnabled", None)
    if deployment.scale_settings is None:
        properties.pop("scaleSettings", None)
    properties["properties"] = as_text(properties.get("properties") or {})
    return {"tags": as_text(deployment.tags), "properties": properties}
