"""The address of a workspace, and the credentials for it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Optional
from urllib.parse import quote

from .._common.declared import Declared

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

PROVIDER = "providers/Microsoft.MachineLearningServices"


@dataclass(frozen=True)
class Cloud(Declared):
    resource_manager: str
    login: str
    storage_suffix: str
    scoring_audience: str

    def __post_init__(self) -> None:
        for name in ("resource_manager", "login", "scoring_audience"):
            if not getattr(self, name).startswith("https://"):
                raise ValueError(f"{name} must begin with https://")
            object.__setattr__(self, name, getattr(self, name).rstrip("/"))


CLOUDS = {
    "AzureCloud": Cloud(
        "https://management.azure.com", "https://login.microsoftonline.com", "core.windows.net", "https://ml.azure.com"
    ),
    "AzureChinaCloud": Cloud(
        "https://management.chinacloudapi.cn",
        "https://login.chinacloudapi.cn",
        "core.chinacloudapi.cn",
        "https://ml.azure.cn",
    ),
    "AzureUSGovernment": Cloud(
        "https://management.usgovcloudapi.net",
        "https://login.microsoftonline.us",
        "core.usgovcloudapi.net",
        "https://ml.azure.us",
    ),
}


@dataclass(frozen=True)
class Workspace(Declared):
    subscription_id: str
    resource_group: str
    name: str
    cloud: Literal["AzureCloud", "AzureChinaCloud", "AzureUSGovernment"] = "AzureCloud"
    custom_cloud: Optional[Cloud] = None
    ca_file: Optional[str] = None
    api_version: str = "2025-09-01"

    @property
    def hosts(self) -> Cloud:
        return self.custom_cloud or CLOUDS[self.cloud]

    @property
    def subscription(self) -> str:
        return f"/subscriptions/{quote(self.subscription_id, safe='')}"

    @property
    def group(self) -> str:
        return f"{self.subscription}/resourceGroups/{self.resource_group}"

    @property
    def id(self) -> str:
        return f"{self.group}/{PROVIDER}/workspaces/{self.name}"

    def path(self, endpoint: str, deployment: str | None = None) -> str:
        path = f"{self.id}/onlineEndpoints/{quote(endpoint, safe='')}"
        return f"{path}/deployments/{quote(deployment, safe='')}" if deployment else path


@dataclass(frozen=True)
class Credentials(Declared):
    method: Optional[Literal["service_principal", "cli", "managed_identity"]] = None
    tenant_id: Optional[str] = None
    client_id: Optional[str] = None
    client_secret: Optional[str] = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # An empty secret must not cause a fallback to the operator's own login.
        if self.method is None and (self.client_id is not None or self.client_secret is not None):
            object.__setattr__(self, "method", "service_principal")
        if self.method == "service_principal" and not (self.tenant_id and self.client_id and self.client_secret):
            raise ValueError("A service principal needs tenant_id, client_id and client_secret. Set all three.")

    def sign_in(self, cloud: Cloud) -> TokenCredential:
        """Uses only the chosen method. DefaultAzureCredential would also try the machine's metadata address."""
        from azure.identity import AzureCliCredential, ClientSecretCredential, ManagedIdentityCredential

        if self.method == "managed_identity":
            return ManagedIdentityCredential(client_id=self.client_id)
        if self.method == "service_principal":
            return ClientSecretCredential(
                str(self.tenant_id),
                str(self.client_id),
                str(self.client_secret),
                authority=cloud.login,
                disable_instance_discovery=True,  # it calls the public cloud, which may be unreachable
            )
        return AzureCliCredential(tenant_id=self.tenant_id or "", process_timeout=60)
