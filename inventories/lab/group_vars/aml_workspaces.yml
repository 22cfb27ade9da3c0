---
# The stand-in's account (lab/azure/account.py).
aml_endpoint_workspace: "{{ lab.aml_workspace }}"
aml_endpoint_credentials:
  tenant_id: 7e4a4700-0000-4000-8000-000000000001
  client_id: c11e4700-0000-4000-8000-000000000001
  client_secret: lab-service-principal-secret
aml_endpoint_state_dir: "{{ lab_dir }}/aml-state"

lab_aml_sample: "{{ inventory_dir }}/../../lab/azure/sample"
aml_endpoint_endpoints:
  - name: my-endpoint
    deployments:
      - name: blue
        file: "{{ lab_aml_sample }}/blue-deployment.yml"
        load: {seconds_per_request: 0.5, concurrent_clients: 50, cpu_fraction: 0.05, model_memory_mib: 20}
        gate: {callers: 50, request_file: "{{ lab_aml_sample }}/sample-request.json", expect: [4, 8]}
    traffic: {blue: 100}
