---
- name: Check the host, and finish an interrupted run
  block:
    - name: Check the inventory and the host
      mlfleet.ops.tfs_preflight:
      register: __tfs_logging_host
  always:
    - name: Run the tasks of tfs_logging_after_switch, which an interrupted run did not reach
      when: tfs_logging_after_switch | length > 0 and __tfs_logging_host.recovered | default(false)
      ansible.builtin.include_tasks: "{{ tfs_logging_after_switch }}"
