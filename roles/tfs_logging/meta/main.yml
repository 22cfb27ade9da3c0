---
galaxy_info:
  author: mlfleet.ops contributors
  description: Sampled prediction logs and the right time zone for TF Serving
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
