"""The real logic and SDKs against the stand-in, which starts no inference server here."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import declared, rollout
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.arm import Arm
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.workspace import Credentials, Workspace
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._common.failures import Failures

from lab.azure import account, rules
from lab.azure.endpoints import ENDPOINTS
from lab.azure.server import Azure

PRINCIPAL = Credentials(tenant_id=account.TENANT, client_id=account.CLIENT, client_secret=account.SECRET)
LOAD = {"seconds_per_request": 0.5, "concurrent_clients": 50, "cpu_fraction": 0.05, "model_memory_mib": 20}
REGISTERED = {"model": "azureml:model:1", "environment": "azureml:env:1", "instance_type": "Standard_DS2_v2"}


def shop(*deployments, **settings):
    return {"name": "shop", "deployments": list(deployments), **settings}


def blue(**settings):
    return {"name": "blue", **settings}


def concurrency(count):
    return {"request_settings": {"max_concurrent_requests_per_instance": count}}


@dataclass
class Cloud:
    azure: Azure
    folder: Path

    def connect(self, credentials=PRINCIPAL, timeout=120, **workspace):
        return Arm(parse(Workspace, {**self.azure.workspace, **workspace}, "workspace"), credentials, timeout)

    def run(self, *endpoints, check=False, retry=False, timeout=120):
        self.azure.writes.clear()
        parsed, refusals = declared.parse_each(list(endpoints))
        failures = Failures(self.folder / "state", rollout.RETRY_VARIABLE, retry)
        return rollout.converge(self.connect(timeout=timeout), parsed, failures, check, refusals)

    def fails(self, *endpoints, **options):
        with pytest.raises(RefusalError) as caught:
            self.run(*endpoints, **options)
        return str(caught.value)

    def refuses(self, *endpoints, **options):
        message = self.fails(*endpoints, **options)
        assert self.azure.writes == []
        return message

    def settles(self, *endpoints):
        """Converges, and shows that a second run has nothing to do."""
        outcome = self.run(*endpoints)
        assert (self.run(*endpoints).changes, self.azure.writes) == ([], [])
        return outcome

    def live(self, deployment=None):
        return self.azure.endpoints.resources[
            f"{ENDPOINTS}/shop" + (f"/deployments/{deployment}" if deployment else "")
        ]

    def register(self, collection, name, version="1", **properties):
        return self.azure.endpoints.store.register(collection, name, version, properties)["id"]

    def hand_made(self, name="blue", instances=1, kubernetes=False, **properties):
        """A deployment that someone else made, on the endpoint `shop`. The first gets its traffic."""
        resources, done = self.azure.endpoints.resources, {"provisioningState": "Succeeded"}
        settings = {"authMode": "Key", "traffic": {name: 100}, "mirrorTraffic": {}, "publicNetworkAccess": "Enabled"}
        settings |= {"scoringUri": f"{self.azure.origin}/scoring/shop/score", **done}
        settings |= {"compute": f"{account.WORKSPACE}/computes/aks"} if kubernetes else {}
        endpoint = {"name": "shop", "identity": {"type": "SystemAssigned"}, "properties": settings}
        resources.setdefault(f"{ENDPOINTS}/shop", endpoint)
        defaults = {
            "endpointComputeType": "Kubernetes" if kubernetes else "Managed",
            "instanceType": "Standard_DS2_v2",
            "model": self.register("models", "model"),
            "environmentId": self.register("environments", "env"),
            "codeConfiguration": {"codeId": self.register("codes", "code"), "scoringScript": "score.py"},
        }
        body = {"name": name, "sku": {"capacity": instances}, "properties": defaults | done | properties}
        resources[f"{ENDPOINTS}/shop/deployments/{name}"] = rules.complete_deployment(body)
        return self.live(name)
