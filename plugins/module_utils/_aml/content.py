"""Tells whether a registered asset has the files that a user declared, be they local or in Azure.

azure-ai-ml has no public way to tell whether files are uploaded already, so its private hash functions are used.
They also find what `az ml` uploaded.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._common.git_lfs import refuse_pointer
from .documents import Json
from .workspace import Workspace

_OLD_HASH_SEED = b"Initialize for october 2021 AML CLI version"
_UPLOAD = re.compile(r"/LocalUpload/([0-9a-f]{64}|[0-9a-f]{32})(?:/|$)")
_DATASTORE = re.compile(r"azureml://(?:(subscriptions/.+?)/)?datastores/([^/]+)/paths/(.*)", re.IGNORECASE)
_JOB_OUTPUT = re.compile(r"azureml://jobs/([^/]+)/outputs/([^/]+)(?:/paths(?=/|$))?(.*)")
_RUN = re.compile(r"runs:/+([^/]+)(.*)")


@dataclass(frozen=True)
class LocalFiles:
    """A file, or a folder without what its .amlignore or .gitignore leaves out."""

    path: Path

    @cached_property
    def digest(self) -> str:
        from azure.ai.ml._utils._asset_utils import get_ignore_file, get_object_hash

        return get_object_hash(self.path, get_ignore_file(self.path))

    @cached_property
    def old_digest(self) -> str:
        """Older versions of `az ml` hashed the same bytes with MD5."""
        from azure.ai.ml._utils._asset_utils import _get_dir_hash, _get_file_hash, get_ignore_file

        md5 = hashlib.md5(_OLD_HASH_SEED, usedforsecurity=False)
        if self.path.is_dir():
            _get_dir_hash(self.path, md5, get_ignore_file(self.path))
        else:
            _get_file_hash(self.path, md5)
        return md5.hexdigest()

    @property
    def old_model_name(self) -> str:
        """Under which those versions registered a model that has no name."""
        return hashlib.md5(self.old_digest.encode(), usedforsecurity=False).hexdigest()

    def are_at(self, uri: str | None) -> bool:
        found = _UPLOAD.search(uri or "")
        return found is not None and found[1] == (self.digest if len(found[1]) == 64 else self.old_digest)

    def refuse_lfs_pointers(self, setting: str) -> None:
        from azure.ai.ml._utils._asset_utils import get_ignore_file, get_upload_files_from_folder

        refuse_pointer(self.path, setting)
        for file in sorted(get_upload_files_from_folder(self.path, ignore_file=get_ignore_file(self.path))):
            refuse_pointer(Path(file[0]), setting)


def is_remote(path: object) -> bool:
    return isinstance(path, str) and ("://" in path or path.startswith("runs:/"))


def place_of(uri: str, workspace: Workspace) -> str:
    """One spelling for each place. Azure reads a job's artifacts back as a path in a datastore."""
    if found := _JOB_OUTPUT.fullmatch(uri):
        uri = (
            f"runs:/{found[1]}{found[3]}"
            if found[2] == "artifacts"
            else "azureml://jobs/{}/outputs/{}{}".format(*found.groups())
        )
    if found := _RUN.fullmatch(uri):
        uri = f"azureml://datastores/workspaceartifactstore/paths/ExperimentRun/dcid.{found[1]}{found[2]}"
    if found := _DATASTORE.fullmatch(uri):
        owner = (found[1] or "").lower().replace("/providers/microsoft.machinelearningservices", "")
        own = owner in ("", f"{workspace.group}/workspaces/{workspace.name}".lower().lstrip("/"))
        uri = f"azureml://{'' if own else owner + '/'}datastores/{found[2].lower()}/paths/{found[3].strip('/')}"
    return uri.rstrip("/")


def model_is_at(model: Json, place: str, workspace: Workspace) -> bool:
    stored = place_of(model.get("modelUri") or "", workspace)
    if (found := _JOB_OUTPUT.fullmatch(place)) and model.get("jobName") == found[1]:
        return stored == place or stored.endswith(f"/{found[2]}{found[3]}")  # a named output is a folder of that name
    return stored == place
