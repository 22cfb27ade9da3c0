---
- name: Check the inventory and the host
  mlfleet.ops.tfs_preflight:
    site: "{{ __tfs_logging_site }}"
    given: "{{ __tfs_logging_given }}"
    recover: "{{ __tfs_logging_recover | default(true) }}"
  register: __tfs_logging_host
