---
- name: Verify the scaler
  hosts: slurm_master
  become: true
  gather_facts: false
  tags: [scaler]
  vars:
    __mlfleet_role: scaler
  tasks:
    - name: Verify the role
      ansible.builtin.import_tasks: tasks/verify_role.yml

- name: Verify GPU monitoring
  hosts: gpu_clusters
  connection: local
  gather_facts: false
  tags: [gpu_monitoring]
  vars:
    __mlfleet_role: gpu_monitoring
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Verify the role
      ansible.builtin.import_tasks: tasks/verify_role.yml

- name: Verify the Azure ML online endpoints
  hosts: aml_workspaces
  connection: local
  gather_facts: false
  tags: [aml_endpoint]
  vars:
    __mlfleet_role: aml_endpoint
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Verify the role
      ansible.builtin.import_tasks: tasks/verify_role.yml

- name: Verify TF Serving
  hosts: tf_serving
  become: true
  gather_facts: false
  tags: [tfs_logging]
  vars:
    __mlfleet_role: tfs_logging
  tasks:
    - name: Verify the role
      ansible.builtin.import_tasks: tasks/verify_role.yml

- name: Verify GitOps
  hosts: gitops_hosts
  become: true
  gather_facts: false
  tags: [gitops]
  vars:
    __mlfleet_role: gitops
  tasks:
    - name: Verify the role
      ansible.builtin.import_tasks: tasks/verify_role.yml

- name: Report the results
  # A play without a host is skipped, and the run would pass.
  hosts: >-
    {{ ['slurm_master', 'gpu_clusters', 'aml_workspaces', 'tf_serving', 'gitops_hosts']
       | select('in', groups | dict2items | selectattr('value') | map(attribute='key')) or 'localhost' }}
  gather_facts: false
  tags: [always]
  tasks:
    - name: Fail if nothing was verified
      run_once: true  # noqa: run-once[task]
      when: ansible_play_hosts_all | map('extract', hostvars) | selectattr('__mlfleet_outcomes', 'defined') | length == 0
      ansible.builtin.fail:
        msg: >-
          Nothing was verified, because no host matched a role.
          Check the inventory's path (-i), the names of its groups, and any --tags or --limit.

    - name: Show the results of all checks
      run_once: true  # noqa: run-once[task]
      vars:
        __mlfleet_lines: >-
          {{ ansible_play_hosts_all | map('extract', hostvars) | map(attribute='__mlfleet_outcomes', default=[])
             | flatten | mlfleet.ops.verify_report }}
        __mlfleet_format: >-
          {{ lookup('ansible.builtin.config', 'result_format', plugin_type='callback', plugin_name='default') }}
      ansible.builtin.debug:
        # JSON would show a text as one line, and YAML would quote each line of a list.
        msg: "{{ __mlfleet_lines | join('\n') if __mlfleet_format == 'yaml' else __mlfleet_lines }}"

    - name: Fail each host on which a check failed
      vars:
        __mlfleet_broken: "{{ __mlfleet_outcomes | default([]) | rejectattr('ok') | map(attribute='role') }}"
      when: __mlfleet_broken | length > 0
      ansible.builtin.fail:
        msg: >-
          The checks of {{ __mlfleet_broken | join(' and ') }} failed on this host.
          See the lines that are marked BROKEN in the report above.
