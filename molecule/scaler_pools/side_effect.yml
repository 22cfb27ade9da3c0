---
- name: Look at the master
  ansible.builtin.import_playbook: ../scaler/side_effect.yml

- name: Check mode has left the account empty
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look for any write
      ansible.builtin.uri:
        url: "{{ hostvars.master.lab.huawei_console }}"
        use_proxy: false
      register: console
      failed_when: console.json.writes != []
