"""Finds models, environments, code and data in the workspace by their content, and uploads those that are missing.

azure-ai-ml has no public way to tell whether files are uploaded already, so its private hash functions are used.
They also find what `az ml` uploaded.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from .._common.errors import RefusalError
from .arm import Arm
from .documents import Json, Keys, at, differences, fingerprint

Found = tuple[str, Any]  # the asset's ID, and the SDK's entity if the asset is not registered yet


@dataclass(frozen=True)
class Upload:
    keys: Keys  # where its ID goes in the deployment
    asset: Any

    @property
    def kind(self) -> str:
        return type(self.asset).__name__.lower()

    def describe(self, deployment: str) -> str:
        if self.kind == "data":
            return f"register the data asset {self.asset.name}"
        return f"upload the {self.kind} of {deployment}"


@contextmanager
def refusing_sdk_errors(subject: str) -> Iterator[None]:
    from azure.ai.ml.exceptions import MlException
    from azure.core.exceptions import AzureError
    from marshmallow import ValidationError

    try:
        yield
    except (MlException, AzureError, ValidationError) as error:
        raise RefusalError(f"{subject}: {' '.join(str(error).split())}") from None


class Assets:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm

    def model(self, model: Any) -> Found:
        if isinstance(model, str):
            return self._reference("models", model), None
        if not model.path:
            raise RefusalError("model has no path. Set model.path, or write model: azureml:NAME:VERSION.")
        if "://" in str(model.path):
            return self._versioned("models", model, lambda known: known.get("modelUri") == model.path)
        digest = _upload_hash(Path(model.base_path, model.path))
        return self._versioned("models", model, lambda known: _is_upload_of(known.get("modelUri"), digest), digest)

    def environment(self, environment: Any) -> Found:
        import yaml

        if isinstance(environment, str):
            curated = environment.startswith("AzureML-")
            return f"azureml:{environment}" if curated else self._reference("environments", environment), None
        digest = _upload_hash(Path(environment.path)) if environment.path else ""

        properties = environment._to_rest_object().as_dict()["properties"]
        routes, build = properties.get("inferenceConfig") or {}, properties.get("build") or {}
        if digest:
            build.pop("contextUri", None)  # a local folder, which is compared by its digest

        def same(known: Json) -> bool:
            if differences(known.get("inferenceConfig"), routes) or differences(known.get("build"), build):
                return False
            if digest:
                return _is_upload_of(at(known, "build", "contextUri"), digest)
            conda = yaml.safe_load(known.get("condaFile") or "")
            return bool(conda == environment.conda_file and known.get("image") == environment.image)

        content = fingerprint(digest, environment.image, environment.conda_file, routes, build)
        if environment._is_anonymous and environment.build and (routes or not digest):
            # The SDK would choose a random name, or a name that ignores the routes.
            environment.name, environment.version = "CliV2AnonymousEnvironment", content
        return self._versioned("environments", environment, same, content)

    def code(self, base: str | Path, code: str | None, script: str | None, live_id: str | None) -> Found:
        from azure.ai.ml._utils._asset_utils import get_content_hash, get_content_hash_version, get_ignore_file
        from azure.ai.ml.entities._assets import Code

        if not code or not script:
            raise RefusalError("code_configuration is incomplete. Set both code and scoring_script in it.")
        if code.startswith(("azureml:", "/subscriptions/")):
            return self._reference("codes", code), None
        folder = Path(base, code).resolve()
        _check_script(folder / script)
        digest = str(get_content_hash(folder, get_ignore_file(folder)))
        # Azure searches every code asset for the hash, whatever name the path has.
        query = urlencode({"hash": digest, "hashVersion": get_content_hash_version()})
        known = at(self._arm.get(f"{self._id('codes', digest[:32])}?{query}"), "value") or []
        ids = sorted((version["id"] for version in known), key=lambda found: found.lower() != str(live_id).lower())
        return (ids[0], None) if ids else (f"(new code {digest[:12]})", Code(path=str(folder)))

    def data(self, data: Any, name: str, path: str) -> Found:
        from azure.ai.ml.entities import Data

        if isinstance(data, str):
            return self._reference("data", data), None
        name, version = getattr(data, "name", None) or name, str(getattr(data, "version", None) or 1)
        asset_id = f"{self._id('data', name)}/{version}"
        if self._arm.get(asset_id):
            return asset_id, None
        return asset_id, Data(name=name, version=version, path=getattr(data, "path", None) or path)

    def properties_of(self, asset_id: str | None) -> Json:
        """Empty for an asset in a registry, which the credentials may have no access to."""
        inside = str(asset_id).lower().startswith(f"{self._arm.workspace.id.lower()}/")
        return (at(self._arm.get(str(asset_id)), "properties") or {}) if inside else {}

    def upload(self, upload: Upload) -> str:
        if upload.kind == "environment" and upload.asset.version is None:
            # Without a version, the SDK first tries to overwrite the latest one, which a live deployment may use.
            container = self._arm.get(self._id("environments", upload.asset.name).removesuffix("/versions"))
            upload.asset.version = str(at(container, "properties", "nextVersion") or 1)
        with refusing_sdk_errors(f"Could not upload the {upload.kind}"):
            operations = {"model": "models", "environment": "environments", "code": "_code", "data": "data"}
            return str(getattr(self._client, operations[upload.kind]).create_or_update(upload.asset).id)

    @cached_property
    def _client(self) -> Any:
        from azure.ai.ml import MLClient

        workspace = self._arm.workspace
        cloud: Json = {"cloud": workspace.cloud}
        if hosts := workspace.custom_cloud:
            metadata = {
                "azure_portal": hosts.resource_manager,
                "resource_manager": f"{hosts.resource_manager}/",
                "active_directory": f"{hosts.login}/",
                "aml_resource_id": f"{hosts.scoring_audience}/",
                "storage_endpoint": hosts.storage_suffix,
                "registry_discovery_endpoint": f"{hosts.resource_manager}/",
            }
            cloud = {"cloud": hosts.resource_manager, "cloud_metadata": metadata}
        return MLClient(
            self._arm.credential,
            workspace.subscription_id,
            workspace.resource_group,
            workspace.name,
            show_progress=False,
            enable_telemetry=False,
            **cloud,
        )

    def _id(self, collection: str, name: str) -> str:
        return f"{self._arm.workspace.id}/{collection}/{quote(name, safe='')}/versions"

    def _latest(self, collection: str, name: str) -> Json | None:
        page = self._arm.get(f"{self._id(collection, name)}?$orderBy=createdtime%20desc&$top=1")
        return next(iter(at(page, "value") or []), None)

    def _reference(self, collection: str, reference: str) -> str:
        if reference.startswith("azureml://"):
            return reference
        reference = reference.removeprefix("azureml:")
        if reference.startswith("/subscriptions/"):
            return reference
        name, _colon, version = reference.partition(":")
        if version:
            known = self._arm.get(f"{self._id(collection, name)}/{quote(version, safe='')}")
        elif name.endswith("@latest"):
            known = self._latest(collection, name.removesuffix("@latest"))
        else:
            raise RefusalError(f"azureml:{reference} has no version. Add :VERSION or @latest to its end.")
        if known is None:
            raise RefusalError(f"azureml:{reference} is not in the workspace's {collection}. Register it first.")
        return str(known["id"])

    def _versioned(self, collection: str, asset: Any, same: Callable[[Json], bool], content: str = "") -> Found:
        if asset.version is None:
            latest = self._latest(collection, asset.name)
            if latest and same(latest["properties"]):
                return latest["id"], None
            return f"(new version of {asset.name} {content[:12]})", asset
        asset_id = f"{self._id(collection, asset.name)}/{quote(str(asset.version), safe='')}"
        known = self._arm.get(asset_id)
        if known is None:
            return asset_id, asset
        if not asset._is_anonymous and not same(known["properties"]):
            raise RefusalError(
                f"Version {asset.version} of {asset.name} is already registered with different content, and Azure "
                "cannot change a version. Set a higher version, or remove `version` to get the next free number."
            )
        return known["id"], None


def _upload_hash(path: Path) -> str:
    from azure.ai.ml._utils._asset_utils import get_ignore_file, get_object_hash

    path = path.resolve(strict=True)
    return get_object_hash(path, get_ignore_file(path))


def _is_upload_of(uri: str | None, digest: str) -> bool:
    return f"/LocalUpload/{digest}" in (uri or "")


def _check_script(script: Path) -> None:
    """Azure would report the same error only after ten minutes."""
    if not script.is_file():
        raise RefusalError(f"The scoring script {script} does not exist. Correct code_configuration.scoring_script.")
    if script.suffix == ".py":
        try:
            ast.parse(script.read_bytes())
        except SyntaxError as error:
            raise RefusalError(f"Fix the syntax error on line {error.lineno} of {script}: {error.msg}") from None
