---
# A run that only validates fails on any bad endpoint. Otherwise the module refuses that one, and serves the others.
# site.yml sets __mlfleet_applies_next, since it validates in a play of its own.
__aml_endpoint_only_validating: "{{ not __mlfleet_applies_next | default(false) }}"
