---
- name: Check that each server serves its models and writes its log
  when: __tfs_logging_present
  mlfleet.ops.tfs_verify:
  register: __tfs_logging_verified

- name: Check that each sampling rule matches a model on some host
  mlfleet.ops.tfs_verify_rules:
    results: __tfs_logging_verified
