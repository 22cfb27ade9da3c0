---
- name: Fetch the binary from the build host
  when: __tfs_logging_built is not skipped
  delegate_to: "{{ __tfs_logging_build_host }}"
  become: false  # with privileges, fetch would pass the whole file through memory
  throttle: 1
  ansible.builtin.fetch:
    src: "{{ __tfs_logging_missing[0].src }}"
    dest: "{{ __tfs_logging_fetched }}/{{ __tfs_logging_missing[0].sha256 }}"
    flat: true

- name: Make the folder for binaries
  ansible.builtin.file:
    path: "{{ tfs_logging_dir }}/files"
    state: directory
    mode: "0755"

- name: Copy the binary and its files
  ansible.builtin.copy:
    src: "{{ item.src if __tfs_logging_built is skipped else __tfs_logging_fetched ~ '/' ~ item.sha256 }}"
    dest: "{{ tfs_logging_dir }}/files/{{ item.sha256 }}"
    mode: "0600"
  diff: false
  loop: "{{ __tfs_logging_missing }}"
  loop_control:
    label: "{{ item.dest }}"
