from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  workspace:
    description:
      - The workspace's C(subscription_id), C(resource_group) and C(name).
      - C(cloud) is V(AzureCloud), which is the default, V(AzureChinaCloud) or V(AzureUSGovernment). For any other,
        give C(custom_cloud) with C(resource_manager), C(login), C(storage_suffix) and C(scoring_audience).
      - C(ca_file) replaces the trusted certificate authorities, and C(api_version) sets the version of Azure's API.
    type: dict
    required: true
  credentials:
    description: How to sign in. No other method is tried if the chosen one fails.
    type: dict
    default: {}
    suboptions:
      method:
        description: By default V(service_principal) if C(client_id) is set, else V(cli), the C(az) login.
        type: str
        choices: [service_principal, cli, managed_identity]
      tenant_id:
        description: The service principal's tenant, or the tenant for which C(az) gets a token.
        type: str
      client_id:
        description: The ID of the service principal, or of a user-assigned managed identity.
        type: str
      client_secret:
        description: The service principal's secret.
        type: str
requirements: [azure-identity, isodate, pydantic, azure-ai-ml (to define a deployment)]
notes:
  - The action group C(mlfleet.ops.aml) lets C(module_defaults) give O(workspace) and O(credentials) once.
"""
