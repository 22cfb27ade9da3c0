---
ansible:
  cfg:
    diff:
      always: true
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory
  playbooks:
    create: create.yml
scenario:
  # A test checks idempotence, since it also looks for writes to the cloud.
  test_sequence: [destroy, create, check, side_effect, converge, verify, destroy]
