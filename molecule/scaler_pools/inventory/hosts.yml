---
# create.yml starts these hosts, and writes their addresses to facts.json.
all:
  vars:
    lab_dir: "{{ inventory_dir }}/../../../.lab/{{ lookup('ansible.builtin.env', 'LAB_NAME') or 'lab' }}"
    lab: "{{ lookup('ansible.builtin.file', lab_dir ~ '/facts.json') | from_json }}"
  children:
    lab_machines:
      vars:
        ansible_user: root
        ansible_ssh_private_key_file: "{{ lab_dir }}/ssh_key"
        ansible_ssh_common_args: -F none -o IdentitiesOnly=yes -o UserKnownHostsFile='"{{ lab_dir }}/known_hosts"'
        # One lab's master may get the address that another's had a moment ago.
        ansible_control_path: "%(directory)s/{{ lab.id }}-%%h"
      children:
        slurm_master:
          hosts:
            master:
              ansible_host: "{{ lab.addresses['master'] }}"
        slurm_node_image:
          hosts:
            node-image:
              ansible_host: "{{ lab.addresses['node-image'] }}"
              scaler_node_settings: {CPUs: 4, RealMemory: 15800}
            gpu-image:
              ansible_host: "{{ lab.addresses['gpu-image'] }}"
              scaler_node_settings: {CPUs: 8, RealMemory: 31600, Gres: "gpu:1"}
