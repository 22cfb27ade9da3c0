---
# Ansible ends a run when all hosts of a play have failed or cannot be reached. So that one part cannot stop the
# others, their play holds the whole site, and a part that fails is rescued until the end.
#
# rolespec_validate is off since Ansible tags that check `always`. Each role's validate.yml includes it.

- name: Validate every role's variables, before anything changes
  hosts: &site [slurm_master, gpu_clusters, aml_workspaces, tf_serving, gitops_hosts]
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Validate scaler
      when: "'slurm_master' in group_names"
      tags: [scaler, validate]
      ansible.builtin.import_role: {name: mlfleet.ops.scaler, tasks_from: validate}

    - name: Validate gpu_monitoring
      when: "'gpu_clusters' in group_names"
      tags: [gpu_monitoring, validate]
      ansible.builtin.import_role: {name: mlfleet.ops.gpu_monitoring, tasks_from: validate}

    - name: Validate aml_endpoint
      when: "'aml_workspaces' in group_names"
      tags: [aml_endpoint, validate]
      ansible.builtin.import_role: {name: mlfleet.ops.aml_endpoint, tasks_from: validate}

    - name: Validate tfs_logging
      when: "'tf_serving' in group_names"
      tags: [tfs_logging, validate]
      ansible.builtin.import_role: {name: mlfleet.ops.tfs_logging, tasks_from: validate}

    - name: Validate gitops
      when: "'gitops_hosts' in group_names"
      tags: [gitops, validate]
      ansible.builtin.import_role: {name: mlfleet.ops.gitops, tasks_from: validate}

# Each host at its own pace, so that a slow Azure deployment holds up nothing else.
- name: Run the scaler, GPU monitoring, the Azure ML endpoints and the pulls
  hosts: *site
  strategy: free  # noqa: run-once[play]
  gather_facts: false
  vars:
    __mlfleet_validated: true
  tasks:
    - name: Dismiss the hosts that only serve
      when: group_names | intersect(['slurm_master', 'gpu_clusters', 'aml_workspaces', 'gitops_hosts']) | length == 0
      tags: [always]
      ansible.builtin.meta: end_host

    - name: Apply scaler
      when: "'slurm_master' in group_names"
      tags: [scaler]
      become: true
      block:
        - name: Run the role
          ansible.builtin.import_role: {name: mlfleet.ops.scaler, rolespec_validate: false}
      rescue:
        - name: Go on with the other parts
          ansible.builtin.import_tasks: tasks/postpone_failure.yml

    - name: Apply gpu_monitoring
      when: "'gpu_clusters' in group_names"
      tags: [gpu_monitoring]
      connection: local
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      block:
        - name: Run the role
          ansible.builtin.import_role: {name: mlfleet.ops.gpu_monitoring, rolespec_validate: false}
      rescue:
        - name: Go on with the other parts
          ansible.builtin.import_tasks: tasks/postpone_failure.yml

    - name: Apply aml_endpoint
      when: "'aml_workspaces' in group_names"
      tags: [aml_endpoint]
      connection: local
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      block:
        - name: Run the role
          ansible.builtin.import_role: {name: mlfleet.ops.aml_endpoint, rolespec_validate: false}
      rescue:
        - name: Go on with the other parts
          ansible.builtin.import_tasks: tasks/postpone_failure.yml

    - name: Apply gitops
      when: "'gitops_hosts' in group_names"
      tags: [gitops]
      become: true
      block:
        - name: Run the role
          ansible.builtin.import_role: {name: mlfleet.ops.gitops, rolespec_validate: false}
      rescue:
        - name: Go on with the other parts
          ansible.builtin.import_tasks: tasks/postpone_failure.yml

# The last part, since here a host that fails must end the run: the hosts after it are then not touched.
- name: Roll out TF Serving with prediction logs
  hosts: tf_serving
  become: true
  gather_facts: false
  serial: 1
  tags: [tfs_logging]
  vars:
    __mlfleet_validated: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role: {name: mlfleet.ops.tfs_logging, rolespec_validate: false}

- name: Fail the run if a part failed
  hosts: *site
  gather_facts: false
  tags: [always]
  tasks:
    - name: Name what failed
      when: __mlfleet_failures is defined
      ansible.builtin.fail:
        msg: "These tasks failed above: {{ __mlfleet_failures | join('; ') }}"
