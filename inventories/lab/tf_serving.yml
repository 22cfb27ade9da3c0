---
# Both are this machine, each with a container engine of its own.
tf_serving:
  hosts:
    serving-a:
    serving-b:
  vars:
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
