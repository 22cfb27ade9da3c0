---
- name: Make a group, look at it and remove it
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  module_defaults:
    group/mlfleet.ops.huawei: "{{ connection_options }}"
  tasks:
    - name: Make the configuration
      mlfleet.ops.huawei_as_configuration:
        name: web
        flavor: "{{ declared.flavor }}"
        image: "{{ declared.image }}"
        key_name: ops
        disks: [{size: 50}, {size: 200, type: SAS}]
        spot: true
        user_data: "{{ 'hunter' ~ 2 }}"
      register: configuration

    - name: Make the group
      mlfleet.ops.huawei_as_group:
        name: web
        configuration: "{{ configuration.id }}"
        vpc: "{{ declared.vpc }}"
        subnet: "{{ declared.subnet }}"
        maximum: 3
      register: group

    - name: Find the configuration
      mlfleet.ops.huawei_as_configuration_info:
        name: web
      register: found
      failed_when: >-
        found.configurations | map(attribute='id') | list != [configuration.id]
        or found.configurations[0].disks != [{'size': 50, 'type': 'SSD'}, {'size': 200, 'type': 'SAS'}]

    - name: Find the group
      mlfleet.ops.huawei_as_group_info:
        name: web
      register: found
      failed_when: >-
        ['id', 'owner', 'status', 'maximum'] | map('extract', found.groups[0]) | list
        != [group.id, 'web', 'INSERVICE', 3]

    - name: Remove the group
      mlfleet.ops.huawei_as_group: {name: web, state: absent}

    - name: Remove the configuration
      mlfleet.ops.huawei_as_configuration: {name: web, state: absent}
