---
galaxy_info:
  author: mlfleet.ops contributors
  description: Keep a host as a Git repository declares, with ansible-pull on a timer
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
