---
- name: Follow the chain from each container to its log
  when: __tfs_logging_present
  mlfleet.ops.tfs_verify:
    site: "{{ __tfs_logging_site }}"
