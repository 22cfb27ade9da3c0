---
# Nothing here writes, so it is safe to continue with a host that cannot be reached.
- name: Verify the role, and record the result even if it fails
  ignore_unreachable: true
  block:
    - name: Run the role's checks
      ansible.builtin.import_role:
        name: mlfleet.ops.{{ __mlfleet_role }}
        tasks_from: verify
        rolespec_validate: false  # Ansible tags that check `always`

    - name: Record the result
      vars:
        __mlfleet_result: "{{ lookup('ansible.builtin.vars', '__' ~ __mlfleet_role ~ '_verified') }}"
      ansible.builtin.import_tasks: keep_outcome.yml
  rescue:
    - name: Record the failure
      vars:
        __mlfleet_result: "{{ ansible_failed_result | combine({'failed': true}) }}"
      ansible.builtin.import_tasks: keep_outcome.yml
