---
# Nothing here writes, so it is safe to go on with a host that cannot be reached.
- name: Verify, and keep the outcome whatever it is
  ignore_unreachable: true
  block:
    - name: Check each link
      ansible.builtin.import_role:
        name: mlfleet.ops.{{ __mlfleet_role }}
        tasks_from: verify
        rolespec_validate: false  # Ansible tags that check `always`

    - name: Keep what was found
      vars:
        __mlfleet_result: "{{ lookup('ansible.builtin.vars', '__' ~ __mlfleet_role ~ '_verified') }}"
      ansible.builtin.import_tasks: keep_outcome.yml
  rescue:
    - name: Keep what is broken
      vars:
        __mlfleet_result: "{{ ansible_failed_result | combine({'failed': true}) }}"
      ansible.builtin.import_tasks: keep_outcome.yml
