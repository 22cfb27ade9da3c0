---
- name: Validate the variables
  when: not __mlfleet_validated | default(false)
  ansible.builtin.import_tasks: validate.yml

- name: Install or remove the timer that runs ansible-pull
  mlfleet.ops.gitops_service:
    state: "{{ gitops_state }}"
    host: "{{ inventory_hostname }}"
    repository: "{{ gitops_repository }}"
    branch: "{{ gitops_branch }}"
    tag: "{{ gitops_tag }}"
    inventory: "{{ gitops_inventory }}"
    playbook: "{{ gitops_playbook }}"
    also_applies: "{{ gitops_also_applies }}"
    mode: "{{ gitops_mode }}"
    deploy_key: "{{ gitops_deploy_key }}"
    known_hosts: "{{ gitops_known_hosts }}"
    signers: "{{ gitops_signers }}"
    vault_password: "{{ gitops_vault_password }}"
    vault_password_file: "{{ gitops_vault_password_file }}"
    interval_seconds: "{{ gitops_interval_seconds }}"
    jitter_seconds: "{{ gitops_jitter_seconds }}"
    timeout_seconds: "{{ gitops_timeout_seconds }}"
    metrics_dir: "{{ gitops_metrics_dir }}"
    python: "{{ gitops_python }}"
    wheel_dir: "{{ gitops_wheel_dir }}"
    requirements_file: "{{ gitops_requirements_file }}"
    variables: "{{ gitops_environment | to_json if gitops_environment else omit }}"
