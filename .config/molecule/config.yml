---
# Shared by every scenario. The lab makes the hosts, so there is no driver and no platform.
prerun: false
dependency:
  name: galaxy
  enabled: false
ansible:
  cfg:
    defaults:
      inject_facts_as_vars: false
      host_key_checking: true
      callback_result_format: yaml
      interpreter_python: auto_silent
      internal_poll_interval: 0.02  # as in ansible.cfg
    ssh_connection:
      pipelining: true
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    LAB_NAME: ${LAB_NAME:-molecule}
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/inventories/lab
  playbooks:
    create: ../shared/create.yml
    destroy: ../shared/destroy.yml
verifier:
  name: testinfra
  options:
    v: true
    durations: "5"
scenario:
  test_sequence: [destroy, create, check, side_effect, converge, idempotence, verify, destroy]
