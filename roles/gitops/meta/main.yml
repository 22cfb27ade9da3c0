---
galaxy_info:
  author: mlfleet.ops contributors
  description: Apply a host's configuration from Git, with ansible-pull on a timer
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
