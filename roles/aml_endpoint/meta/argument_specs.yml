---
argument_specs:
  main:
    short_description: Declare the online endpoints of an Azure ML workspace
    options:
      aml_endpoint_workspace: &workspace
        description: The workspace's `subscription_id`, `resource_group`, `name` and `cloud`.
        type: dict
        required: true
      aml_endpoint_credentials: &credentials
        description: "`tenant_id`, `client_id` and `client_secret`, or a `method`. Left empty, the `az` login."
        type: dict
        no_log: true
        default: {}
      # Not no_log, with which ansible-core 2.22 hides each name and number in it from all output. No task shows it.
      aml_endpoint_endpoints: &endpoints
        description: The endpoints, each with its `deployments` and `traffic`.
        type: list
        elements: dict
        default: []
      aml_endpoint_timeout:
        description: Seconds to wait for one operation.
        type: int
        default: 3600
      aml_endpoint_retry_failed:
        description: Try a rollout or a gate again that failed before with the same inputs.
        type: bool
        default: false
      aml_endpoint_state_dir:
        description: The folder in which such failures are remembered.
        type: str
        default: ~/.local/state/mlfleet/aml

  verify:
    short_description: Follow the chain from the credentials to a scored request
    options:
      aml_endpoint_workspace: *workspace
      aml_endpoint_credentials: *credentials
      aml_endpoint_endpoints: *endpoints

  load_check:
    short_description: Send a bounded load to an endpoint, and report how it was served
    options:
      aml_endpoint_workspace: *workspace
      aml_endpoint_credentials: *credentials
      aml_endpoint_load_check:
        description: The `endpoint`, optionally a `deployment`, and the keys of a gate.
        type: dict
        required: true
