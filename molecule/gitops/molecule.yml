---
# The role is pushed once, from the team's repository. The timer starts the first run, and the tests ask for the others.
ansible:
  env:
    ANSIBLE_VAULT_PASSWORD_FILE: ${MOLECULE_PROJECT_DIRECTORY}/lab/gitops/vault-password
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/.lab/${LAB_NAME:-molecule}/repository/inventories/prod
  playbooks:
    create: create.yml
