---
aml_endpoint_workspace:
  cloud: AzureCloud  # or AzureChinaCloud, AzureUSGovernment
  subscription_id: 00000000-0000-0000-0000-000000000000
  resource_group: mlgroup
  name: testml

# Without this, the `az` login is used.
# aml_endpoint_credentials: {tenant_id: ..., client_id: ..., client_secret: "{{ vault_azure_secret }}"}

aml_endpoint_endpoints:
  - name: my-endpoint
    deployments:
      # This tunes a deployment that exists. To create one, add `file:` and give the endpoint `traffic:`.
      - name: blue
        load: {seconds_per_request: 0.5, concurrent_clients: 50, cpu_fraction: 0.05}
