---
- name: Check mode has left the hosts untouched
  hosts: tf_serving
  gather_facts: false
  tasks:
    - name: Look for anything of the role's
      ansible.builtin.shell: |
        ls -d {{ tfs_logging_dir | quote }} {{ tfs_logging_log_dir | quote }}
        podman --url unix://{{ tfs_logging_engine_socket | quote }} ps --all --quiet
        podman --url unix://{{ tfs_logging_engine_socket | quote }} images --quiet localhost/tfs-logging
      register: found
      changed_when: false
      failed_when: found.stdout != '' or found.rc != 0
