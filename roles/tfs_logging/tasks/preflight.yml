---
- name: Check the inventory and the host
  mlfleet.ops.tfs_preflight:
    site: "{{ __tfs_logging_site }}"
    given: "{{ __tfs_logging_given }}"
  register: __tfs_logging_host
