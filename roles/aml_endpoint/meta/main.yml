---
galaxy_info:
  author: mlfleet.ops contributors
  description: Declare Azure ML online endpoints, sized for their load
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
