---
# A run that only validates fails on any bad endpoint. In any other, the module refuses that one and serves the rest.
__aml_endpoint_only_validating: true
