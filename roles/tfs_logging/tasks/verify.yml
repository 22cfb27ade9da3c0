---
- name: Follow the chain from each container to its log
  when: __tfs_logging_present
  mlfleet.ops.tfs_verify:
    site: "{{ __tfs_logging_variables | mlfleet.ops.tfs_site }}"
    files: "{{ __tfs_logging_given }}"
  register: __tfs_logging_verified

- name: Check that each rule has a model on some host, if every host has answered
  vars:
    __tfs_logging_hosts: "{{ groups['tf_serving'] | default([]) | union(ansible_play_hosts_all) }}"
    __tfs_logging_matched: >-
      {{ __tfs_logging_hosts | map('extract', hostvars) | map(attribute='__tfs_logging_verified', default={})
         | selectattr('matched_rules', 'defined') | map(attribute='matched_rules') | list }}
    __tfs_logging_idle: "{{ __tfs_logging_verified.idle_rules | difference(__tfs_logging_matched | flatten) | sort }}"
  when:
    - __tfs_logging_matched | length == __tfs_logging_hosts | length
    - __tfs_logging_idle | length > 0
  ansible.builtin.fail:
    msg: "rules: {{ __tfs_logging_idle | join(', ') }} matches no model on any host; rename it, or set match_on"
