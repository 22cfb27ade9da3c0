"""The workspace's assets, and the blob storage that holds their files."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lab.web import Request, Response

from .account import WORKSPACE, Json, ServiceError, not_found

# The SDK builds https://ACCOUNT.blob.SUFFIX. An account named HOST:PORT/lab makes that a path here, without DNS.
STORAGE_SUFFIX = "test"
BLOBS = f"/lab.blob.{STORAGE_SUFFIX}/"

_SAS = "sv=2024-05-04&sig=lab-signature"
_CONTAINER = "blobstore"
_BLOB_HEADERS = {"ETag": '"0x1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT", "x-ms-blob-type": "BlockBlob"}
_CONTENT_KEYS = ("modelUri", "codeUri", "dataUri", "image", "condaFile", "modelType")
_DATASTORES = f"azureml:/{WORKSPACE.replace('/providers/Microsoft.MachineLearningServices', '')}/datastores"


@dataclass
class Store:
    origin: str = ""
    assets: dict[str, Json] = field(default_factory=dict)  # by ID, oldest first
    blobs: dict[str, bytes] = field(default_factory=dict)
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)

    def blob(self, request: Request, path: str, query: dict[str, str]) -> Response:
        name = path.removeprefix(BLOBS)
        if query.get("sig") != "lab-signature":
            return Response(403, headers={"x-ms-error-code": "AuthenticationFailed"})
        if request.method == "PUT" and "comp" not in query:
            self.blobs[name] = request.body
            return Response(201, headers=_BLOB_HEADERS)
        if name not in self.blobs:
            return Response(404, headers={"x-ms-error-code": "BlobNotFound"})
        if query.get("comp") == "metadata":
            self.metadata[name] = {key: value for key, value in request.headers.items() if key.startswith("x-ms-meta-")}
        return Response(200, headers={**_BLOB_HEADERS, **self.metadata.get(name, {})})

    def answer(self, method: str, path: str, query: dict[str, str], body: Json) -> Json:
        """`path` is below the workspace."""
        if path.startswith("/datastores/"):
            return {"secretsType": "Sas", "sasToken": _SAS} if method == "POST" else self._datastore()
        found = re.fullmatch(r"/(models|environments|codes|data)/([^/]+)(/versions)?(?:/([^/]+))?(/\w+)?", path)
        if not found:
            raise not_found(path)
        collection, name, versioned, version, verb = found.groups()
        if verb == "/startPendingUpload":
            uri = f"{self.origin}{BLOBS}{name}"
            credential = {"credentialType": "SAS", "sasUri": f"{uri}?{_SAS}"}
            return {"blobReferenceForConsumption": {"blobUri": uri, "credential": credential}}
        if "hash" in query:
            hashed = [one for one in self.assets.values() if "codeUri" in one["properties"]]
            return {"value": [one for one in hashed if one["properties"]["properties"]["hash_sha256"] == query["hash"]]}
        if method == "PUT":
            return self.register(collection, name, version, body["properties"])
        container = f"{WORKSPACE}/{collection}/{name}"
        versions = [asset for key, asset in self.assets.items() if key.startswith(f"{container}/")]
        if not versions or (version and WORKSPACE + path not in self.assets):
            raise not_found(path)
        if not versioned:
            return {"id": container, "name": name, "properties": {"nextVersion": str(len(versions) + 1)}}
        if query.get("$orderBy") == "createdtime desc":
            versions.reverse()
        return self.assets[WORKSPACE + path] if version else {"value": versions[: int(query.get("$top", 100))]}

    def register(self, collection: str, name: str, version: str, properties: Json) -> Json:
        asset_id = f"{WORKSPACE}/{collection}/{name}/versions/{version}"
        if collection == "models" and "modelUri" in properties:
            properties = {**properties, **_stored_model(properties["modelUri"])}
        known = self.assets.get(asset_id, {}).get("properties", properties)
        if any(known.get(key) != properties.get(key) for key in _CONTENT_KEYS):
            raise ServiceError(400, "UserError", f"{name}:{version} already exists, and cannot be changed.")
        added: Json = {"flavors": {}} if collection == "models" else {}
        self.assets[asset_id] = {"id": asset_id, "name": version, "systemData": {}, "properties": added | properties}
        return self.assets[asset_id]

    def missing_files(self, asset_id: str | None) -> str | None:
        """The URI of a registered model whose files are not in the storage."""
        uri: str | None = self.assets.get(str(asset_id), {}).get("properties", {}).get("modelUri")
        prefix = f"{_CONTAINER}/{str(uri).partition('/paths/')[2].rstrip('/')}/"
        return None if any(f"{name}/".startswith(prefix) for name in self.blobs) else uri

    def download(self, asset_id: str, folder: Path) -> None:
        properties = self.assets[asset_id]["properties"]
        if uri := properties.get("codeUri"):
            prefix = unquote(urlsplit(uri).path).removeprefix(BLOBS).rstrip("/")
            root = prefix
        else:
            prefix = f"{_CONTAINER}/{properties['modelUri'].partition('/paths/')[2]}"
            root = prefix.rpartition("/")[0]  # a model keeps its own folder's name
        for name, content in self.blobs.items():
            if f"{name}/".startswith(f"{prefix}/"):
                path = folder / name.removeprefix(f"{root}/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def _datastore(self) -> Json:
        properties = {
            "datastoreType": "AzureBlob",
            "accountName": f"{urlsplit(self.origin).netloc}/lab",
            "containerName": _CONTAINER,
            "endpoint": STORAGE_SUFFIX,
            "protocol": "https",
            "credentials": {"credentialsType": "AccountKey"},
        }
        name = "workspaceblobstore"
        return {"id": f"{WORKSPACE}/datastores/{name}", "name": name, "properties": properties}


def _stored_model(uri: str) -> Json:
    """Azure replaces a job's output with the place in a datastore where that output is."""
    if found := re.fullmatch(r"runs:/([^/]+)()(.*)", uri) or re.fullmatch(
        r"azureml://jobs/([^/]+)/outputs/([^/]+)(.*)", uri
    ):
        job, output, path = found[1], found[2], re.sub(r"^(/paths\b)?/?", "", found[3])
        if output in ("", "artifacts"):
            place = f"workspaceartifactstore/paths/ExperimentRun/dcid.{job}"
        else:
            place = f"workspaceblobstore/paths/azureml/{job}/{output}"
        return {"modelUri": f"{_DATASTORES}/{place}/{path}", "jobName": job}
    return {"modelUri": re.sub(r"^azureml://datastores", _DATASTORES, uri)}
