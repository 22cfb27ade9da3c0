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
