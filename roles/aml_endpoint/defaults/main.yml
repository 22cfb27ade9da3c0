---
aml_endpoint_credentials: {}
aml_endpoint_endpoints: []
aml_endpoint_site: "{{ inventory_dir | default('', true) | basename }}/{{ inventory_hostname }}"
aml_endpoint_timeout: 3600
aml_endpoint_wait_for_canary: true
aml_endpoint_retry_failed: false
aml_endpoint_state_dir: ~/.local/state/mlfleet/aml
